"""Each gate by itself, on outputs that plain SQNR would pass."""

import math

import numpy as np
import pytest

from edgekit.graph.analyses.outputs import OutputKind
from edgekit.metrics.scores import Scores
from edgekit.metrics.signal import signals_in
from edgekit.runtime.measures import sqnr_db
from edgekit.verification.gates import judge_samples

FLOOR = 30


@pytest.fixture
def normal():
    return np.random.default_rng(0).standard_normal


def judged(expected, got, scores=None, held_out=None, starts=()):
    is_probability = scores is not None and scores.kind != "logits"
    kind = OutputKind(signals_in(expected, None, is_probability, True), scores)
    pairs, split = list(zip(expected, got, strict=True)), held_out or len(expected)
    return judge_samples(kind, pairs[:split], pairs[split:], starts, bound=True)


def fault(*arguments, **options):
    return next((gate.fault for gate in judged(*arguments, **options).gates if gate.floor_db < FLOOR), "")


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def test_even_noise_above_the_floor_passes_and_reads_as_plain_sqnr(normal):
    expected = normal((40, 200))
    got = expected + 0.02 * normal((40, 200))
    figures = judged(expected, got)
    assert not fault(expected, got)
    assert figures.sqnr_db == pytest.approx(sqnr_db(expected, got), abs=0.1)
    assert figures.sqnr_db - 0.5 < figures.unseen_db < figures.sqnr_db


def test_an_offset_changes_no_figure(normal):
    expected, noise = normal((40, 10)), 0.05 * normal((40, 10))
    assert judged(expected - 100, expected - 100 + noise).sqnr_db == judged(expected, expected + noise).sqnr_db


def test_a_regressor_that_answers_its_mean_fails(normal):
    means = np.array([37.77, -122.42])
    expected = means + 0.02 * normal((12, 2))
    got = np.broadcast_to(means, expected.shape)
    assert sqnr_db(expected, got) > 70 and judged(expected, got).sqnr_db < 11


def test_a_small_target_is_not_lost_beside_a_large_one(normal):
    expected = normal((20, 2)) * [1000, 0.1]
    assert sqnr_db(expected, expected * [1, 0]) > 70 and "below the floor" in fault(expected, expected * [1, 0])


def test_one_bad_calibration_sample_fails_among_many_good_ones(normal):
    expected = normal((400, 50))
    got = expected.copy()
    got[300] += 0.2 * normal(50)
    assert sqnr_db(expected, got) > 38 and "on its worst sample" in fault(expected, got, held_out=100)


def test_a_quiet_sample_is_held_to_its_own_level(normal):
    expected = normal((20, 2000))
    expected[7] /= 100
    assert "on its worst sample" in fault(expected, expected + 0.01 * normal(expected.shape))


def test_an_infinity_on_a_calibration_sample_fails_under_any_floor(normal):
    expected = normal((10, 5))
    got = expected.copy()
    got[9, 0] = -np.inf
    assert judged(expected, got, held_out=4).gates[0].floor_db == -math.inf


def test_noise_that_lies_in_few_samples_lowers_the_bound(normal):
    expected = normal((8, 100))
    got = expected + normal((8, 100)) * np.array([0.08, *[0.002] * 7])[:, None]
    assert judged(expected, got).sqnr_db > 31 and "on other samples" in fault(expected, got)


def test_confident_answers_do_not_hide_noisy_logits(normal):
    logits = np.stack([np.zeros(16), np.tile([7.0, -7.0], 8)], axis=1)[:, None]
    expected, scores = softmax(logits), Scores("softmax", 2)
    noisy, clean = (softmax(logits + size * normal(logits.shape)) for size in (0.7, 0.1))
    assert sqnr_db(expected, noisy) > 50 and "on other samples" in fault(expected, noisy, scores)
    assert not fault(expected, clean, scores)


def test_an_undecided_answer_may_not_stray_as_far_as_a_confident_one(normal):
    expected = softmax(0.5 * normal((400, 1, 10)))
    got = expected.copy()
    got[300, 0, :2] += [0.04, -0.04]
    assert "on its worst sample" in fault(expected, got, Scores("softmax", 10), held_out=100)


def test_a_classifier_that_changes_its_mind_fails_whatever_its_sqnr(normal):
    expected = (0.1 * normal((100, 10)) + np.linspace(10, 60, 100)[:, None])[:, None]
    got = expected + 0.03 * normal(expected.shape)
    assert judged(expected, got).sqnr_db > 50 and not fault(expected, got)
    assert "another class" in fault(expected, got, Scores("logits", 10))


def test_an_error_that_grows_does_not_hide_in_the_mean():
    expected = np.ones((200, 4))
    steady, growing = expected + 0.025, expected + 0.05 * np.linspace(0, 1, 200)[:, None] ** 1.5
    assert not fault(expected, steady, starts=[0])
    assert sqnr_db(expected, growing) > FLOOR and "drifts to 27.6 dB" in fault(expected, growing, starts=[0])
