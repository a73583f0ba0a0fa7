"""Names for the tensors of a written model, taken from the user's own so that a profiler's output reads in them."""

from collections import Counter

from edgekit.graph.ir import Graph


class Names:
    """Hands out distinct names. Inputs and outputs keep theirs, except an output that is named like an input."""

    def __init__(self, graph: Graph) -> None:
        self._taken = {*graph.inputs, *graph.outputs}
        self._tries: Counter[str] = Counter()
        self.outputs = {name: self.fresh(f"{name}_out") if name in graph.inputs else name for name in graph.outputs}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem]}"
        self._taken.add(name)
        return name
