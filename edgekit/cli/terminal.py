"""What all commands share: results on stdout, progress and errors on stderr, and the exit status."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import click

from edgekit.errors import EdgekitError, MachineError

INTERRUPTED = 130
INTERNAL_ERROR = 70

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")


class _Progress(logging.Handler):
    def __init__(self, show: Callable[[str], object]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self._show(record.getMessage())
        else:  # a live line would soon be gone
            click.echo(f"note: {record.getMessage()}", file=sys.stderr)


@contextmanager
def _progress(live: bool) -> Iterator[None]:
    """Show the library's steps: as one live line on a terminal, and a line each in a log."""
    with ExitStack() as stack:
        if live and sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            status = stack.enter_context(Console(stderr=True).status("Starting"))
            handler = _Progress(lambda step: status.update(Text(step)))
        else:
            handler = _Progress(lambda step: click.echo(step, file=sys.stderr))
        logger = logging.getLogger("edgekit")
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        yield


@contextmanager
def working(as_json: bool, live: bool = True, interrupted: str = "nothing was changed") -> Iterator[None]:
    """Run a command's work with progress shown, and end any failure with a message and its exit status."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads would spin while children work
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a cancelled job also cleans up
    try:
        with _progress(live):
            yield
    except KeyboardInterrupt:
        _fail(f"interrupted; {interrupted}", "", INTERRUPTED, as_json)
    except EdgekitError as error:
        _fail(error.message, error.hint, error.exit_status, as_json)
    except (MemoryError, OSError) as error:
        cause = str(error) if isinstance(error, OSError) else "this machine ran out of memory"
        _fail(cause, "check this machine's memory, disk and permissions", MachineError.exit_status, as_json)
    except Exception as error:
        if os.environ.get("EDGEKIT_DEBUG"):
            raise
        hint = "please report it; set EDGEKIT_DEBUG=1 to see where it happened"
        _fail(f"a fault in edgekit itself: {error!r}", hint, INTERNAL_ERROR, as_json)


def _fail(message: str, hint: str, status: int, as_json: bool) -> NoReturn:
    click.echo(f"error: {message}" + (f"\n\nhint: {hint}" if hint else ""), err=True)
    if as_json:
        print_json({"error": message, "hint": hint, "exit_status": status})
    sys.exit(status)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def print_rows(rows: Iterable[tuple[str, str]], indent: str = "  ") -> None:
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        click.echo(f"{indent}{label:{width}}  {text}")


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"note: {note}", err=True)
