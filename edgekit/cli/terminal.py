"""What all commands share: results on stdout, progress and errors on stderr, and the exit status."""

import json
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import TextIOWrapper
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn, TextIO

import click

from edgekit.errors import EdgekitError, InputError, MachineError, RefusedError
from edgekit.paths import printable

INTERRUPTED = 130
INTERNAL_ERROR = 70
CLOSED_PIPE = 141  # what a shell gives for SIGPIPE
_NOT_UTF8 = re.compile(r"[^\s\"'`]{0,200}[\udc80-\udcff][^\s\"'`]{0,200}")  # as Python holds such bytes of a name

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")


class Commands(click.Group):
    """Gives failures outside a command's work the usual message and status: bad usage, Ctrl-C, a closed stdout."""

    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> NoReturn:
        as_json = "--json" in takewhile("--".__ne__, sys.argv[1:] if args is None else args)
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be text
        try:
            sys.exit(super().main(args, *more, **{**options, "standalone_mode": False}) or 0)
        except click.ClickException as error:
            with _unless_closed(sys.stderr):
                error.show()
            context = getattr(error, "ctx", None)
            hint = f"see `{context.command_path} --help`" if context else ""
            _exit(error.format_message(), hint, error.exit_code, as_json)
        except (click.Abort, KeyboardInterrupt):
            _fail("interrupted", "", INTERRUPTED, as_json=False)  # a document may be half printed

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _printing():  # `--help` and `--version`
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _printing():
            return super().invoke(ctx)


@contextmanager
def _printing() -> Iterator[None]:
    """Handle a failed write to stdout before click does, as it would exit with 1, which means a refusal."""
    try:
        yield
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):  # the reader has all that it wants
            sys.exit(CLOSED_PIPE)
        message = f"the command ran, but its result could not be printed: {error.strerror or error}"
        _fail(message, "free some space where stdout goes, or send it elsewhere", MachineError.exit_status, False)


@contextmanager
def _unless_closed(stream: TextIO) -> Iterator[None]:
    """For a message whose loss must change neither the work nor the exit status."""
    try:
        yield
    except OSError:
        _discard(stream)


def _discard(stream: TextIO) -> None:
    """Python would try again to write what is buffered as it exits, and complain."""
    with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _print_stderr(text: str) -> None:
    with _unless_closed(sys.stderr):
        click.echo(text, file=sys.stderr)


class _Progress(logging.Handler):
    def __init__(self, show: Callable[[str], object]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self._show(record.getMessage())
        else:  # a live line would soon be gone
            _print_stderr(f"note: {record.getMessage()}")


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
            handler = _Progress(_print_stderr)
        logger = logging.getLogger("edgekit")
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        yield


@contextmanager
def working(as_json: bool, live: bool = True, interrupted: str = "nothing was changed") -> Iterator[None]:
    """Run a command's work with progress shown, and end any failure with a message and its exit status."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads would spin while children work
    stopped = []

    def stop(number: int, _: object) -> None:
        stopped.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):  # so that a cancelled job also cleans up
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        try:
            with _progress(live):
                yield
        except Exception as error:
            if stopped:  # a native module that is interrupted as it loads raises something else
                raise KeyboardInterrupt from error
            raise
    except KeyboardInterrupt:
        _fail(f"interrupted; {interrupted}", "", INTERRUPTED, as_json)
    except EdgekitError as error:
        _fail(error.message, error.hint, error.exit_status, as_json)
    except (MemoryError, OSError) as error:
        cause = str(error) if isinstance(error, OSError) else "this machine ran out of memory"
        _fail(cause, "check this machine's memory, disk and permissions", MachineError.exit_status, as_json)
    except Exception as error:
        if isinstance(error, UnicodeEncodeError) and (word := _NOT_UTF8.search(error.object)):
            message = f"`{printable(word[0])}` is not UTF-8"
            _fail(message, "rename it, or type it again", InputError.exit_status, as_json)
        if os.environ.get("EDGEKIT_DEBUG"):
            raise
        hint = "please report it; set EDGEKIT_DEBUG=1 to see where it happened"
        _fail(f"a fault in edgekit itself: {error!r}", hint, INTERNAL_ERROR, as_json)


def _fail(message: str, hint: str, status: int, as_json: bool) -> NoReturn:
    _print_stderr(f"error: {message}" + (f"\n\nhint: {hint}" if hint else ""))
    _exit(message, hint, status, as_json)


def _exit(message: str, hint: str, status: int, as_json: bool) -> NoReturn:
    if as_json:
        with _unless_closed(sys.stdout):
            print_json({"error": message, "hint": hint, "exit_status": status})
    sys.exit(status)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def print_rows(rows: Iterable[tuple[str, str]], indent: str = "  ") -> None:
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        click.echo(f"{indent}{label:{width}}  {text}")


def print_section(title: object, rows: Iterable[tuple[str, str]]) -> None:
    click.echo(title)
    print_rows(rows)


def exit_if_refused(failure: str | None) -> None:
    """After a result was printed, which holds the failure too."""
    if failure:
        _fail(failure, "", RefusedError.exit_status, as_json=False)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        _print_stderr(f"note: {note}")
