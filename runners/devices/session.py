"""A connection to a device, with a lock that keeps other jobs off it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from edgekit.bundle.common import BaseManifest
from edgekit.bundle.measurement import Device
from edgekit.bundle.writing import check_runtime_path
from edgekit.errors import RefusedError
from edgekit.runners.devices.harness import Harness, HarnessOptions, install_harness
from edgekit.runners.devices.job import HarnessJob, JobResult, run_job
from edgekit.runners.devices.locking import lock_device
from edgekit.runners.devices.properties import describe_device
from edgekit.runners.transports import connect
from edgekit.runners.transports.base import LOCK_WAIT_S, Transport
from edgekit.runtime.backends.base import Setup
from edgekit.targets import describe_target

_BUILD_TIMEOUT_S = 3600
_log = logging.getLogger(__name__)


@dataclass
class DeviceSession:
    transport: Transport
    device: Device
    options: HarnessOptions
    lock_wait_s: float = LOCK_WAIT_S  # for the lock on the device itself
    _harnesses: dict[tuple[str, str, bool], Harness] = field(default_factory=dict)

    def suited_to(self, manifest: BaseManifest) -> "DeviceSession":
        """With the Python harness, for a ready file that only the runtime's Python package takes."""
        if not (reason := manifest.ready and manifest.ready.python_only) or self.options.harness.startswith("python"):
            return self
        if self.options.harness == "native" or self.transport.emulated or self.device.libc == "bionic":
            hint = "`edgekit convert` writes a file that it takes; on Linux, `--harness python` runs this one"
            raise RefusedError(f"the native harness cannot run `{manifest.source.name}`: {reason}", hint)
        return replace(self, options=replace(self.options, harness="python"), _harnesses={})

    def harness_for(self, setup: Setup) -> Harness:
        key = setup.target, setup.engine.accelerator, setup.precompiled
        if key not in self._harnesses:
            self._harnesses[key] = install_harness(
                self.transport, self.device, *key[:2], self.options, setup.precompiled
            )
        return self._harnesses[key]

    def stage(self, setup: Setup) -> list[str]:
        """The model's files there, ready to load. A Core ML package is a folder."""
        folder = setup.files[0].parent
        if not self.transport.remote:
            check_runtime_path(folder.resolve())
        files = (file for path in setup.files for file in (path, *sorted(path.rglob("*"))) if file.is_file())
        name, there = next(iter(self.transport.stage({f.relative_to(folder).as_posix(): f for f in files}).items()))
        staged = [there[: -len(name)] + path.name for path in setup.files]
        # A job of its own, so that its time, memory and heat count in no other.
        if describe_target(setup.target).builds_engine:
            _log.info("Building the engine on %s unless it is cached there, which may take minutes", self.device.name)
            self.run(HarnessJob(setup, [], _BUILD_TIMEOUT_S), staged)
        return staged

    def run(self, job: HarnessJob, files: list[str]) -> JobResult:
        return run_job(self.transport, self.harness_for(job.setup), job, files, self.lock_wait_s)


@contextmanager
def open_device_session(on: str, options: HarnessOptions, lock_wait_s: float = LOCK_WAIT_S) -> Iterator[DeviceSession]:
    """Raises DeviceBusyError if another job keeps the device for longer than `lock_wait_s`."""
    with connect(on) as transport, lock_device(transport.name, lock_wait_s):
        yield DeviceSession(transport, describe_device(transport), options, lock_wait_s)
