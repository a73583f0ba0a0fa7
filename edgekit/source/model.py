"""A user's model, read and checked."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import onnx

from edgekit.samples import SampleFiles
from edgekit.samples.arrays import stored_shapes
from edgekit.source.cutting import Cut, NamesOption, plan_cut
from edgekit.source.locate import Located, locate
from edgekit.source.reading import external_files, parse_model
from edgekit.source.signature import ConstOption, Inputs, ShapeOption, declared, fed_inputs, settle_inputs

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    located: Located
    proto: onnx.ModelProto
    files: tuple[Path, ...]  # the model, then its external data
    cut: Cut | None  # already applied to `proto`

    @classmethod
    def read(cls, model: str | os.PathLike[str], inputs: NamesOption = (), outputs: NamesOption = ()) -> "Source":
        located = locate(model)
        _log.info("Reading %s", located.label)
        proto = parse_model(located.path)
        files = (located.path, *external_files(proto, located.path))
        if cut := plan_cut(proto, inputs, outputs):
            cut.apply(proto.graph)
        return cls(located, proto, files, cut)

    def samples(self, given: SampleFiles | None) -> SampleFiles | None:
        """The user's samples, or those that an example comes with."""
        own = None if self.cut and self.cut.inputs else self.located.samples
        return given or (SampleFiles.find(own) if own else None)

    def inputs(self, shape: ShapeOption, const: ConstOption, samples: SampleFiles | None) -> Inputs:
        inputs = [declared(value) for value in fed_inputs(self.proto.graph)]
        if not samples or samples.kind != "arrays":  # the size of a photo or a recording says nothing of the model's
            return settle_inputs(inputs, shape, const, {})
        sampled = stored_shapes(samples.files[0], [tensor.name for tensor in inputs])
        return settle_inputs(inputs, shape, const, sampled, one_file=len(samples.files) == 1)
