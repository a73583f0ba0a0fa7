"""With default settings, a bundle answers unseen and untypical inputs as the original does."""

import numpy as np
from harness.checks import original_runs
from harness.untypical import Untypical

import edgekit
from edgekit.runners.local import run_model

OF_THE_PEAK, OF_THE_SPREAD = 0.1, 0.25
FLOOR_DB = 30


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--untypical")))


def test_a_default_bundle_is_right_on_untypical_inputs(seed):
    case = Untypical(seed)
    file = case.net.save(case.output)
    samples = [case.ordinary() for _ in range(40)] if case.has_samples else None
    bundle = edgekit.convert(file, device=case.device, samples=samples)

    ordinary, extremes = [case.ordinary() for _ in range(16)], case.extremes()
    sides = original_runs(file, ordinary + extremes), run_model(bundle.manifest, bundle.path, ordinary + extremes)
    expected, got = (np.concatenate([run[case.output] for run in runs], dtype=np.float64) for runs in sides)
    errors, usual = np.abs(got - expected), slice(len(ordinary))
    peaks = np.maximum(np.abs(expected).max(1), np.abs(expected[usual]).max(1).mean())
    assert (errors.max(1) <= OF_THE_PEAK * peaks + 1e-6).all(), bundle.manifest.verdict
    expected, got = expected[usual], got[usual]
    spread, error = np.sqrt(expected.var(0).mean()), np.sqrt(np.mean((got - expected) ** 2))
    if case.gives_probabilities and not case.has_samples and spread < np.spacing(np.float16(expected.max())):
        # A probability has no offset. Answers that fp16 cannot tell apart are one answer, which is judged as it is.
        assert error <= 10 ** (-FLOOR_DB / 20) * np.sqrt(np.mean(expected**2)), bundle.manifest.verdict
    else:
        assert spread < 1e-5 * np.abs(expected).max() or error <= OF_THE_SPREAD * spread, bundle.manifest.verdict
