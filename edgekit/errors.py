"""Every failure that edgekit explains. The library raises these; only the command line prints or exits."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MOST_CHOICES = 12


class EdgekitError(Exception):
    """A fact about what went wrong, and a hint that names the next step."""

    exit_status: int

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class RefusedError(EdgekitError):
    """The model cannot meet the device: an operator, a budget, accuracy, or a vendor's converter."""

    exit_status = 1


class InputError(EdgekitError):
    """A file, name or option that the user gave is wrong."""

    exit_status = 2


class MachineError(EdgekitError):
    """The environment failed: a missing runtime, a full disk, no network."""

    exit_status = 3


def choices_hint(given: str, known: Iterable[str]) -> str:
    """Suggest the nearest known name, or else list them."""
    names = list(known)
    by_folded = {name.casefold(): name for name in names}
    if close := difflib.get_close_matches(given.casefold(), by_folded, n=1):
        return f"did you mean `{by_folded[close[0]]}`?"
    return "choose from " + some_of((f"`{name}`" for name in names), _MOST_CHOICES)


def some_of(items: Iterable[str], most: int = 3) -> str:
    """The first few, and how many more there are."""
    listed = list(items)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Explain a failed read. `file` is the file as the message should name it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}", "check the path") from error


@contextmanager
def writing(destination: object) -> Iterator[None]:
    """Explain a failed write, such as on a full disk."""
    try:
        yield
    except OSError as error:
        hint = "free some space there, or name another place with `-o`"
        raise MachineError(f"could not write `{destination}`: {error.strerror or error}", hint) from error
