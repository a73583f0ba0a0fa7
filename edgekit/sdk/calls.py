"""A model's typed call: its name and its parameters' names in one language."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgekit.sdk.contents import Model, Slot
from edgekit.sdk.names import Scope, Style


@dataclass(frozen=True)
class Parameter:
    name: str
    slot: Slot


@dataclass(frozen=True)
class Call:
    name: str
    model: Model
    inputs: list[Parameter]
    outputs: list[Parameter]

    @property
    def image(self) -> Parameter | None:
        return next((each for each in self.inputs if each.slot == self.model.image), None)


def calls_of(models: Iterable[Model], names: Scope, style: Style, reserved: Iterable[str]) -> list[Call]:
    calls = []
    for model in models:
        scope = Scope(style, reserved)
        inputs = [Parameter(scope.claim(slot.name, "input"), slot) for slot in model.inputs]
        outputs = [Parameter(scope.claim(slot.name, "output"), slot) for slot in model.outputs]
        calls.append(Call(names.claim(model.name, "model"), model, inputs, outputs))
    return calls
