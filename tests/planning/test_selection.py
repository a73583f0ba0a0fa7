from functools import partial

from edgekit.planning.rejections import Rejection, SplitRejection
from edgekit.planning.selection import BuildCost, select


def attempts(*outcomes, seen=None):
    """Each is a candidate with a number, which is its build, or with the reason for its rejection."""

    def attempt(candidate, outcome):
        if seen is not None:
            seen.append(candidate)
        if isinstance(outcome, str):
            raise SplitRejection(outcome) if outcome == "split" else Rejection(outcome)
        return outcome

    return ((candidate, partial(attempt, candidate, outcome)) for candidate, outcome in outcomes)


def outcome(selection):
    build, rejections = selection
    return build, [(candidate, rejection.reason) for candidate, rejection in rejections.items()]


def test_the_first_that_holds_is_taken_and_no_later_one_is_built():
    seen = []
    selection = select(attempts(("a", "too big"), ("b", 2), ("c", 1), seen=seen))
    assert (outcome(selection), seen) == ((2, [("a", "too big")]), ["a", "b"])


def test_only_a_split_candidate_is_tried_again():
    selection = select(attempts(("a", "split"), ("b", "split"), ("a", "wrong"), ("a", 1), ("b", 3)))
    assert outcome(selection) == (3, [("a", "wrong")])


def test_with_a_cost_all_are_built_and_the_others_are_told_the_figures():
    selection = select(attempts(("a", 5), ("b", "wrong"), ("c", 2)), lambda build: BuildCost(build, f"{build} ms"))
    assert outcome(selection) == (2, [("a", "it takes 5 ms, against 2 ms"), ("b", "wrong")])


def test_a_kept_rejection_holds_no_frames():
    build, rejections = select(attempts(("a", "wrong")))
    assert build is None and rejections["a"].__traceback__ is None
