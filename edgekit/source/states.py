"""`--state OUTPUT=INPUT`: the tensors of a streaming model that feed back."""

from collections.abc import Collection, Mapping, Sequence

from edgekit.errors import InputError, choices_hint
from edgekit.tensors import Spec

StateOption = str | Sequence[str] | Mapping[str, str]


def parse_states(option: StateOption, inputs: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """The input that each of those outputs becomes."""
    texts = [option] if isinstance(option, str) else option
    pairs = texts.items() if isinstance(texts, Mapping) else [_split(str(text), outputs) for text in texts]
    states: dict[str, str] = {}
    for output, name in pairs:
        if output not in outputs and output in inputs and name in outputs:
            raise InputError(f"`--state {output}={name}` names the input first", f"write `--state {name}={output}`")
        for given, known, side in ((output, outputs, "output"), (name, inputs, "input")):
            if given not in known:
                raise InputError(f"`--state` names `{given}`, which is not an {side}", choices_hint(str(given), known))
        if output in states or name in states.values():
            raise InputError(f"`--state` names `{output}` or `{name}` twice", "pair each output with one input")
        states[output] = name
    if states and len(states) == len(inputs):
        raise InputError("with `--state`, the model has no input left to feed", "leave its data input out")
    return states


def _split(text: str, outputs: Collection[str]) -> tuple[str, str]:
    if "=" not in text:
        raise InputError(f"`--state {text}` is not a pair", "write `--state OUTPUT=INPUT`")
    output = max((name for name in outputs if text.startswith(f"{name}=")), key=len, default=text.partition("=")[0])
    return output.strip(), text[len(output) + 1 :].strip()


def check_states(states: Mapping[str, str], inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]) -> None:
    for output, name in states.items():
        if name not in inputs:
            raise InputError(f"`{name}` is named by both `--state` and `--const`", "take it out of one")
        if outputs[output] != inputs[name]:
            message = (
                f"the output `{output}` is {outputs[output]}, so it cannot become `{name}`, which is {inputs[name]}"
            )
            raise InputError(message, "a state keeps its type and shape; `--shape` sets the input's open axes")
