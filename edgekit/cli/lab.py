import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from edgekit import RefusedError, lab
from edgekit.cli import options
from edgekit.cli.options import choice, combine, drop_unset
from edgekit.cli.terminal import json_option, print_json, print_notes, working

if TYPE_CHECKING:
    from rich.table import Table

    from edgekit.lab.history.comparison import RunChange
    from edgekit.lab.records import Result
    from edgekit.lab.running.dispatcher import Progress

_store_option = click.option(
    "--store",
    metavar="FILE",
    envvar="EDGEKIT_LAB_STORE",
    help="The SQLite file of results.  [default: edgekit-lab.sqlite]",
)
_certificate_option = click.option(
    "--certificate",
    metavar="FILE.pem",
    envvar="EDGEKIT_LAB_CERTIFICATE",
    help="Your certificate. On loopback, one is made for you.",
)
_member_options = combine(
    click.option("--scheduler", metavar="HOST[:PORT]", envvar="EDGEKIT_LAB_SCHEDULER", help="The lab's scheduler."),
    _certificate_option,
    options.libraries,
)


@click.group("lab")
def command() -> None:
    """Measure many bundles on many devices, keep the results, and find regressions."""


@command.command("run")
@click.argument("plan", metavar="PLAN.toml")
@click.option("--dry-run", is_flag=True, help="Only list the jobs.")
@click.option("--name", metavar="NAME", help="A name for the run, such as a commit.")
@click.option("--resume/--fresh", default=True, help="Finish this plan's last run if it stopped.  [default: resume]")
@_store_option
@_member_options
@json_option
def run(plan: str, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Run a plan's jobs, on the attached devices or in a lab of several hosts."""
    if dry_run:
        with working(as_json):
            jobs = lab.jobs(plan, scheduler=flags["scheduler"], certificate=flags["certificate"])
        if as_json:
            print_json([job.model_dump(mode="json") for job in jobs])
        else:
            rows = ((str(job.number), job.subject, job.devices, str(job.repeat)) for job in jobs)
            _print_table(("job", "model", "device", "repeat"), rows)
        return
    with working(as_json, live=False, interrupted="run the plan again to resume"), _live_table() as show:
        found = lab.run(plan, show=show, **drop_unset(flags))
    if as_json:
        print_json([result.flat() for result in found])
    else:
        _print_results(found)
    _print_summary(found[0].run, drop_unset({"store": flags["store"]}), as_json)
    sys.exit(min(filter(None, (result.exit_status for result in found)), default=0))


@command.command("results")
@click.argument("run", default="latest", metavar="[RUN]")
@click.option("--format", "form", type=choice("table", "json", "csv", "junit", "html"), help="[default: table]")
@click.option("-o", "--output", metavar="FILE", help="Write a .json, .csv, .xml or .html file.")
@_store_option
@json_option
def results(run: str, form: Any, output: str | None, as_json: bool, **flags: Any) -> None:
    """Show a run's results, one for each job.

    RUN is a name, a number, `latest` or `previous`.
    """
    if (as_json and form not in (None, "json")) or (output and form == "table"):
        raise click.UsageError(f"`--format {form}` does not go with {'`--json`' if as_json else '`-o`'}")
    if as_json or output or form not in (None, "table"):
        with working(as_json):
            text = lab.export(run, form="json" if as_json else form, output=output, **drop_unset(flags))
        click.echo(f"{output}\n" if output and not as_json else text.encode(), nl=False)
        return
    with working(as_json):
        found = lab.results(run, **drop_unset(flags))
    _print_results(found)
    if not run.lower().endswith(".json"):
        _print_summary(found[0].run, drop_unset(flags), as_json)


@command.command("runs")
@_store_option
@json_option
def runs(as_json: bool, **flags: Any) -> None:
    """List the runs that are stored."""
    with working(as_json):
        from edgekit.lab.history.exports import time_text

        found = lab.runs(**drop_unset(flags))
    if as_json:
        print_json([each.model_dump(mode="json") for each in found])
    else:
        rows = ((r.number, r.name or "", r.plan, time_text(r.started), r.jobs, r.finished, r.measured) for r in found)
        _print_table(("run", "name", "plan", "started", "jobs", "finished", "measured"), rows)


@command.command("compare")
@click.argument("base")
@click.argument("new", default="latest")
@click.option("--latency", type=float, metavar="PERCENT", help="The increase allowed.  [default: 5]")
@click.option("--energy", type=float, metavar="PERCENT", help="The increase allowed.  [default: 10]")
@click.option("--memory", type=float, metavar="PERCENT", help="The increase allowed.  [default: 5]")
@click.option("--sqnr", type=float, metavar="DB", help="The drop allowed.  [default: 1]")
@click.option("--accuracy", type=float, metavar="AMOUNT", help="The drop in agreement or metric.  [default: 0.01]")
@_store_option
@json_option
def compare(base: str, new: str, as_json: bool, **flags: Any) -> None:
    """Exit 1 if anything got worse by more than its threshold and more than the noise between runs.

    BASE and NEW are runs, or files from `edgekit lab results --json`.
    """
    with working(as_json):
        found = lab.compare(base, new, **drop_unset(flags))
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        if shown := [change for change in found.changes if change.verdict != "same"]:
            _print_table(("case", "figure", "verdict", "change"), map(_change_row, shown))
        counts = Counter(change.verdict for change in found.changes)
        click.echo(", ".join(f"{counts[kind]} {kind}" for kind in ("regressed", "unclear", "improved", "same")))
    unclear = any(change.verdict == "unclear" for change in found.changes)
    print_notes([*found.notes, *["an unclear change is within the noise; more `repeats` would settle it"] * unclear])
    sys.exit(RefusedError.exit_status if found.regressions else 0)


@command.command("worker")
@_member_options
@click.option("--name", metavar="NAME", help="This host's name in the lab.  [default: its host name]")
@click.option("--device", "devices", multiple=True, metavar="adb|local|ssh:HOST", help="What to offer.  [default: adb]")
@click.option("--tag", "tags", multiple=True, metavar="TAG[=SERIAL,...]", help="Tag these devices, or all.")
@click.option("--port", type=click.IntRange(0, 65535), help="The port to listen on.  [default: a free one]")
def worker(**flags: Any) -> None:
    """Offer this host's devices to a lab, as they are plugged in and unplugged."""
    with working(False, live=False, interrupted="its jobs will be tried again"):
        lab.worker(**drop_unset(flags))


@command.command("scheduler")
@click.option("--listen", metavar="HOST[:PORT]", help="An address of this machine.  [default: 127.0.0.1:8786]")
@_certificate_option
def scheduler(**flags: Any) -> None:
    """Start the scheduler that connects a lab's workers and runs."""
    with working(False, live=False, interrupted="workers will wait for it to return"):
        lab.scheduler(**drop_unset(flags))


@command.command("certificates")
@click.argument("folder")
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--days", type=int, metavar="N", help="How long they are valid.  [default: 730]")
def certificates(folder: str, names: tuple[str, ...], **flags: Any) -> None:
    """Make a certificate for each host and person of a lab. Run it again to add more."""
    with working(False):
        files = lab.certificates(folder, names, **drop_unset(flags))
    click.echo("\n".join(map(str, files)))
    print_notes(["each lets its holder run any code on every host of the lab; give `authority.pem` to nobody"])


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]], **style: Any) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell), **style) for cell in row))
    return table


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 10_000).print(_table(columns, rows, overflow="fold"))


def _print_results(found: Sequence["Result"]) -> None:
    from edgekit.bundle.common import ReadyOrigin
    from edgekit.lab.history.exports import COLUMNS, row_of

    _print_table(COLUMNS, map(row_of, found))
    jobs_of: dict[str, list[str]] = {}
    for result in (result for result in found if result.error):
        jobs_of.setdefault(f"{result.error}; {result.hint}", []).append(str(result.job.number))
    print_notes(f"job {', '.join(jobs)}: {why}" for why, jobs in jobs_of.items())
    held = ((result.job.name, result.measurement.golden_reference) for result in found if result.measurement)
    print_notes(dict.fromkeys(ReadyOrigin(reference=where).describe(name) for name, where in held if where))


def _print_summary(number: int, store: dict[str, Any], as_json: bool) -> None:
    with working(as_json):
        (run,) = (each for each in lab.runs(**store) if each.number == number)
    print_notes(f"set aside {device}" for device in run.set_aside)
    unfinished = f", and {run.jobs - run.finished} not finished" * (run.finished < run.jobs)
    click.echo(f"{run}: {run.measured} of {run.jobs} jobs measured{unfinished}", err=True)


def _change_row(change: "RunChange") -> tuple[str, ...]:
    from edgekit.lab.history.metrics import BY_NAME

    text = change.detail or ""
    if change.base is not None and change.new is not None:
        metric = BY_NAME[change.metric]
        noise = f"noise {change.noise:.1f}%" if metric.is_cost else f"noise {change.noise:.2g}"
        amount = f"{change.worse_by:+.1f}%, {noise}" if metric.is_cost else noise
        text = f"{metric.text(change.base)} to {metric.text(change.new)} ({amount})" + f"; {text}" * bool(text)
    return change.case, change.metric, change.verdict, text


@contextmanager
def _live_table() -> Iterator[Callable[["Progress"], None] | None]:
    """On a terminal. The lines of finished jobs scroll above it."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console, Group
    from rich.live import Live

    def show(progress: "Progress") -> None:
        counts = "".join(f", {count} {status}" for status, count in progress.statuses.items())
        rows = ((device, measured, doing) for device, doing, measured in progress.devices)
        table = _table(("device", "measured", "now"), rows, no_wrap=True, overflow="ellipsis")
        live.update(Group(f"\n{progress.statuses.total()} of {progress.total} jobs finished{counts}", table))

    logging.getLogger("edgekit.runners.devices.job").setLevel(logging.WARNING)  # each step of each job
    with Live(console=Console(stderr=True), transient=True, refresh_per_second=2) as live:
        yield show
