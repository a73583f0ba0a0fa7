"""What each language's app must print, since all of them do the same things."""

from numpy.testing import assert_allclose
from sdk.support.building import numbers
from sdk.support.models import LABELS, echoes, photo_outputs


def check_photo(printed, bundle):
    for name, expected in zip(("features", "scores"), photo_outputs(bundle), strict=True):
        assert_allclose(numbers(printed[name]), expected, rtol=1e-5, atol=1e-5)
    assert printed["labels"] == "|".join(LABELS)


def check_stream(printed):
    for step, expected in enumerate(echoes(2, 5, 5, 2)):
        assert_allclose(numbers(printed[f"echo {step}"]), expected, rtol=1e-6)
    assert_allclose(numbers(printed["after reset"]), echoes(5)[0], rtol=1e-6)
