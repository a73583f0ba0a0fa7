"""Samples fitted to an input, with no model behind it."""

import numpy as np

from edgekit.samples import PreprocessingOptions, load_samples, spool
from edgekit.tensors import Spec


def fitted(path, *shape, dtype=np.float32, labels=None, **options):
    with spool(path) as found:
        return load_samples(found, {"x": Spec(np.dtype(dtype), shape)}, PreprocessingOptions(**options), labels, {})


def values(path, *shape, **options):
    return np.stack([sample["x"] for sample in fitted(path, *shape, **options)])
