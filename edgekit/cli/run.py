import os
import re
import sys
from pathlib import Path
from typing import Any

import click

import edgekit
from edgekit.cli import options
from edgekit.cli.options import ON, drop_unset
from edgekit.cli.terminal import json_option, print_json, print_notes, print_section, working
from edgekit.errors import InputError
from edgekit.paths import user_path

_MOST_TYPED = 2**26  # bytes: too many for any context


@click.command("run")
@click.argument("bundle", metavar="BUNDLE|MODEL")
@click.argument("inputs", metavar="[FILE|PROMPT]", required=False)
@click.option("--text", help="The input of a task on text.")
@click.option("-o", "--output", metavar="OUTPUT.npz", help="Where to save the outputs; for an answer, a .txt file.")
@click.option("--on", metavar=ON, help="A device to run it on.")
@options.size
@options.signature
@click.option("--seed", type=int, metavar="N", help="For a model's random operators.  [default: 0]")
@click.option("--output-tokens", type=int, metavar="N", help="The longest answer of a language model.  [default: 512]")
@options.accelerator
@options.harness
@json_option
def command(bundle: str, inputs: str | None, output: str | None, as_json: bool, **flags: Any) -> None:
    """Run a bundle or a ready file in its runtime, on this machine or a device.

    A task's bundle takes a photo, a recording or `--text`, and prints its answer.

    Otherwise inputs and outputs have the original model's names, types and layouts. A bundle that was converted with
    images or audio as its samples also takes such a file, and prepares it in the same way.
    A longer recording, an animation or a stack of arrays is run part by part, and its outputs are stacked.

    A language model takes a prompt, a text file of one, or `-` for stdin, and prints its answer.
    """
    with working(as_json):
        from edgekit.ready import ReadyOptions, is_language_file, is_ready_file, open_model
        from edgekit.runners.command import is_question
        from edgekit.runners.tasks import answer_as_json
        from edgekit.tensors import Spec

        flags = {**drop_unset(flags), "text": flags["text"]}  # which may be empty
        opened = bundle if is_ready_file(bundle) else open_model(bundle, ReadyOptions())
        is_language = is_language_file(bundle) if isinstance(opened, str) else opened.is_language
        if asks := not isinstance(opened, str) and is_question(opened, inputs):
            answer = edgekit.run(opened, inputs, output=output, **flags)
        elif is_language:
            answer = edgekit.run(opened, inputs and _prompt(inputs), output=output, **flags)
        elif output is None:
            raise InputError("no file was named for the outputs", "add `-o output.npz`")
        else:
            results = edgekit.run(opened, inputs, output=output, **flags)
    if asks:
        (print_json if as_json else _print_answer)(answer_as_json(answer))
    elif is_language and as_json:
        print_json({"path": output, "answer": answer})
    elif is_language:
        click.echo(answer)
    elif as_json:
        outputs = [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in results.items()]
        print_json({"path": output, "outputs": outputs})
    else:
        print_section(output, ((name, str(Spec(array.dtype, array.shape))) for name, array in results.items()))


def _print_answer(answer: Any) -> None:
    if isinstance(result := answer["result"], dict):
        click.echo(result["text"])
    elif result and isinstance(result[0], float):
        click.echo(" ".join(f"{number:.6g}" for number in result))
    for row in (row for row in result if isinstance(row, dict)):
        box = "  ({xmin:.0f}, {ymin:.0f}) to ({xmax:.0f}, {ymax:.0f})".format(**row["box"]) if "box" in row else ""
        click.echo(f"{row['score']:.3f}  {row['label']}{box}")
    notes = {
        "nothing was detected": not result,
        "the text is longer than the model takes, so its end was left out": answer["truncated"],
    }
    print_notes(note for note, applies in notes.items() if applies)


def _prompt(argument: str) -> str | Path:
    """A mistyped file's name must not become the question."""
    if argument == "-":
        piped = sys.stdin.buffer.read(_MOST_TYPED).decode("utf-8-sig", "surrogateescape")
        return piped.replace("\r\n", "\n").rstrip("\n")
    is_file = os.path.isfile(user_path(argument))  # noqa: PTH113 - `Path.is_file` raises on a long text
    return Path(argument) if is_file or re.fullmatch(r"(?i)\S+\.(txt|md|npz)", argument) else argument
