"""The precision searches, with a stand-in for the stages that accepts or rejects each recipe."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
from harness.drafts import context_for
from harness.net import Net

from edgekit.converters.base import Candidate
from edgekit.planning import strategies
from edgekit.planning.rejections import AccuracyRejection, BudgetRejection

INT8 = Candidate("tflite", "int8")


def inaccurate(sqnr_db, recipe=None):
    comparison = SimpleNamespace(highest_floor_db=sqnr_db, worst_sqnr_db=sqnr_db)
    return AccuracyRejection("too noisy", SimpleNamespace(simulated=None), comparison, repaired=recipe)


@pytest.fixture
def context():
    net = Net()
    x = net.input(1, 24)
    for _ in range(10):
        x = net.Tanh(net.MatMul(x, net.weight(24, 24)))
    return context_for(net.save(x), samples=net.save_samples(12), min_sqnr=5)


def test_more_layers_are_promoted_until_a_build_holds(context):
    tried = []

    def build(recipe):
        tried.append(len(recipe.promoted))
        if len(tried) < 3:
            raise inaccurate(5.5)
        return recipe

    assert len(strategies.search_quantized(context, INT8, build).promoted) == tried[-1]
    assert len(tried) == 3 and all(before < after for before, after in pairwise(tried))


def test_weights_alone_are_not_built_twice_without_a_promotion(context):
    tried = []

    def build(recipe):
        tried.append(recipe.promoted)
        raise inaccurate(4)

    with pytest.raises(AccuracyRejection):
        strategies.search_quantized(context, Candidate("tflite", "w8"), build)
    assert tried[0] == () and 1 < len(tried) == len(set(tried))
    calibrated, ranked = (plan for plan, _ in context.model.results.values())
    assert calibrated is ranked  # each holds a copy of the weights


@pytest.mark.parametrize(("repairs_are_wrong", "unrepaired_builds"), [(False, 1), (True, 2)])
def test_repairs_are_doubted_once_after_the_search_and_not_at_each_step(
    context, monkeypatch, repairs_are_wrong, unrepaired_builds
):
    tried = []

    def build(context, recipe):
        tried.append(recipe.repairs)
        if recipe.repairs or not repairs_are_wrong:
            raise inaccurate(4.5, recipe if recipe.repairs else None)
        return recipe

    monkeypatch.setattr(strategies, "build_recipe", build)
    if repairs_are_wrong:
        assert strategies.search_precision(context, INT8).promoted == ()
    else:
        with pytest.raises(AccuracyRejection):
            strategies.search_precision(context, INT8)
    assert tried.count(True) > 2 and tried[-unrepaired_builds - 1 :] == [True, *[False] * unrepaired_builds]


def test_a_budget_is_not_blamed_on_the_repairs(context, monkeypatch):
    tried = []

    def build(context, recipe):
        tried.append(recipe)
        raise BudgetRejection("too big", (), repaired=recipe)

    monkeypatch.setattr(strategies, "build_recipe", build)
    with pytest.raises(BudgetRejection) as raised:
        strategies.search_precision(context, Candidate("tflite"))
    assert len(tried) == 1
    assert raised.value.repaired is None  # it is kept until the end, and a recipe may hold a whole graph
