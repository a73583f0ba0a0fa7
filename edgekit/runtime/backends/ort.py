"""ONNX Runtime on the CPU."""

import sys
from collections.abc import Iterator
from typing import Any

import onnxruntime

from .base import OperatorTime, Session, Setup
from .entries import entry_as_file


class OrtSession(Session):
    accelerated_share: float | None = 0.0
    maps_files = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._session, self._names = self.open(setup), list(setup.outputs)

    def open(self, setup: Setup) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = setup.engine.threads
        if setup.profile_folder:
            options.enable_profiling, options.profile_file_prefix = True, f"{setup.profile_folder}/profile"
        # An accelerator's file: this CPU's integer kernels could saturate where the accelerator's do not.
        if setup.files[0].suffix == ".onnx":
            options.add_session_config_entry(
                "session.disable_quant_qdq", str(int("fuse_qdq" not in setup.engine.options))
            )
        elif not (setup.entry and sys.platform == "win32"):  # there, a copy that is mapped could not be deleted
            # The weights stay in the file, as the C library has them.
            options.add_session_config_entry("session.use_memory_mapped_ort_model", "1")
            options.add_session_config_entry("session.use_ort_model_bytes_for_initializers", "1")
        with entry_as_file(setup.files[0], setup.entry) as file:
            return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def run(self) -> None:
        self.results = self._session.run(self._names, self.feed)

    def operator_times(self, runs: int) -> Iterator[OperatorTime]:
        for _ in range(runs):
            self.run()
        if file := self._session.end_profiling():
            yield OperatorTime(file, "file", 0)
