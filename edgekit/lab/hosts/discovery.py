"""Tracks this machine's devices as they are plugged in and unplugged."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

from edgekit.errors import EdgekitError, InputError
from edgekit.lab.selectors import DeviceId, LabDevice, Selector
from edgekit.runners.devices.properties import describe_device
from edgekit.runners.transports import connect

_POLL_EVERY_S = 1.0
_ASK_AGAIN_S = 15.0  # a board might ban a host whose login fails every second
_FIRST_SCAN_S = 15.0
_log = logging.getLogger(__name__)


class DeviceWatcher:
    def __init__(self, unlisted: Sequence[str], with_adb: bool, tags: Mapping[str, Sequence[Selector]]) -> None:
        """`unlisted` are devices that adb does not know, such as `local` and `ssh:HOST`."""
        for name in unlisted:
            connect(name).close()  # which only checks the name
        self._unlisted, self._with_adb, self._tags = unlisted, with_adb, tags
        self._inventory: dict[str, LabDevice] = {}
        self._queries: dict[str, Future[None]] = {}  # in parallel, since a faulty device is slow to answer
        self._retry_after: dict[str, float] = {}
        self._last_errors: dict[str, str] = {}
        self._pool, self._closed = ThreadPoolExecutor(16), threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._scan()
        wait(self._queries.values(), _FIRST_SCAN_S)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._watcher.join()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def inventory(self) -> dict[str, LabDevice]:
        return self._inventory.copy()

    def withdraw(self, device: str) -> None:
        if self._inventory.pop(device, None):
            _log.info("%s has gone", device)

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_EVERY_S):
            self._scan()

    def _scan(self) -> None:
        names = {*self._unlisted, *self._list_adb_devices()}
        for name in self.inventory().keys() - names:
            self.withdraw(name)
        for name in names - self.inventory().keys():
            is_being_queried = name in self._queries and not self._queries[name].done()
            if not is_being_queried and time.monotonic() >= self._retry_after.get(name, 0):
                self._queries[name] = self._pool.submit(self._query, name)

    def _list_adb_devices(self) -> list[str]:
        if not self._with_adb:
            return []
        from edgekit.runners.transports import adb

        try:
            states = adb.list_attached()
        except EdgekitError as error:
            self._warn_once("adb", error)
            return []
        # An unauthorized phone is queried too, so that the error tells its user what to do.
        return [f"adb:{serial}" for serial, state in states.items() if state != "offline"]

    def _query(self, name: str) -> None:
        try:
            with connect(name) as transport:
                found = LabDevice(device=describe_device(transport))
        except EdgekitError as error:
            self._warn_once(name, error)
            if name in self._unlisted:
                self._retry_after[name] = time.monotonic() + _ASK_AGAIN_S
            return
        device_id = DeviceId("", name)
        tags = (tag for tag, members in self._tags.items() if any(one.matches(device_id, found, {}) for one in members))
        self._inventory[name] = LabDevice(device=found.device, tags=tuple(tags))
        self._last_errors.pop(name, None)
        _log.info("Found %s", found.device)

    def _warn_once(self, name: str, error: EdgekitError) -> None:
        if self._last_errors.get(name) != error.message:
            _log.warning("%s; %s", error.message, error.hint)
        self._last_errors[name] = error.message


def parse_tags(flags: Sequence[str]) -> dict[str, list[Selector]]:
    tags: dict[str, list[Selector]] = {}
    for flag in flags:
        name, _, devices = flag.partition("=")
        if not name.strip():
            raise InputError(f"`--tag {flag}` names no tag", "write `--tag NAME`, or `--tag NAME=SERIAL,SERIAL`")
        tags.setdefault(name.strip(), []).extend(map(Selector.parse, (devices or "all").split(",")))
    return tags
