"""Several `.param` files over one `.bin`.

ncnn reads weights in the order of the layers. So the file holds every network's in one order that suits them all, and
each network steps over what is not its own with a constant that nothing reads.
"""

import hashlib
from collections.abc import Sequence
from difflib import SequenceMatcher

from edgekit.converters.ncnn.network import Blob, Layer, Network, size_params, stored

_WORD = 4


def share_weights(networks: Sequence[Network]) -> list[Layer]:
    """Adds the steps to each network, and gives the layers whose weights make up the file."""
    owners: dict[bytes, Layer] = {}
    keys: list[dict[Layer, bytes]] = []
    order: list[bytes] = []
    for network in networks:
        keys.append(
            {layer: hashlib.sha256(b"".join(stored(layer))).digest() for layer in network.layers if layer.weights}
        )
        owners |= {key: layer for layer, key in keys[-1].items()}
        order = _covering_both(order, list(keys[-1].values()))
    words = {key: sum(map(len, stored(layer))) // _WORD for key, layer in owners.items()}

    for network, own in zip(networks, keys, strict=True):
        layers, position = [], 0
        for layer in network.layers:
            if layer in own:
                found = order.index(own[layer], position)
                layers += _step(sum(words[key] for key in order[position:found]))
                position = found + 1
            layers.append(layer)
        network.layers = layers + _step(sum(words[key] for key in order[position:]))
    return [owners[key] for key in order]


def _covering_both(first: list[bytes], second: list[bytes]) -> list[bytes]:
    changes = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return [key for kind, a, b, c, d in changes for key in first[a:b] + (second[c:d] if kind != "equal" else [])]


def _step(words: int) -> list[Layer]:
    return [Layer("MemoryData", "another_size", [], [Blob((words,))], size_params((words,)))] if words else []
