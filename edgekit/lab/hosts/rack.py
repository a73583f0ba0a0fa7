"""Follows the devices of this machine as they are plugged in and unplugged."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

from edgekit.errors import EdgekitError, InputError
from edgekit.lab.selectors import Offer, Selector, Slot
from edgekit.runners.facts import describe
from edgekit.runners.transports import connect

_LOOK_EVERY_S = 1.0
_ASK_AGAIN_S = 15.0  # a board might ban a host whose login fails every second
_FIRST_LOOK_S = 15.0
_log = logging.getLogger(__name__)


class Rack:
    def __init__(self, unlisted: Sequence[str], with_adb: bool, tags: Mapping[str, Sequence[Selector]]) -> None:
        """`unlisted` are devices that adb does not know, such as `local` and `ssh:HOST`."""
        for name in unlisted:
            connect(name).close()  # which only checks the name
        self._unlisted, self._with_adb, self._tags = unlisted, with_adb, tags
        self._offers: dict[str, Offer] = {}
        self._asking: dict[str, Future[None]] = {}  # apart from each other, since a sick device is slow to answer
        self._left_until: dict[str, float] = {}
        self._complaints: dict[str, str] = {}
        self._pool, self._closed = ThreadPoolExecutor(16), threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._look()
        wait(self._asking.values(), _FIRST_LOOK_S)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._watcher.join()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def offers(self) -> dict[str, Offer]:
        return self._offers.copy()

    def doubt(self, device: str) -> None:
        if self._offers.pop(device, None):
            _log.info("%s has gone", device)

    def _watch(self) -> None:
        while not self._closed.wait(_LOOK_EVERY_S):
            self._look()

    def _look(self) -> None:
        names = {*self._unlisted, *self._attached()}
        for name in self.offers().keys() - names:
            self.doubt(name)
        for name in names - self.offers().keys():
            is_being_asked = name in self._asking and not self._asking[name].done()
            if not is_being_asked and time.monotonic() >= self._left_until.get(name, 0):
                self._asking[name] = self._pool.submit(self._ask, name)

    def _attached(self) -> list[str]:
        if not self._with_adb:
            return []
        from edgekit.runners.transports import adb

        try:
            states = adb.attached()
        except EdgekitError as error:
            self._complain("adb", error)
            return []
        # One that is unauthorized, say, is asked too, so that its user hears what to do.
        return [f"adb:{serial}" for serial, state in states.items() if state != "offline"]

    def _ask(self, name: str) -> None:
        try:
            with connect(name) as transport:
                offer = Offer(device=describe(transport))
        except EdgekitError as error:
            self._complain(name, error)
            if name in self._unlisted:
                self._left_until[name] = time.monotonic() + _ASK_AGAIN_S
            return
        tags = (tag for tag, held in self._tags.items() if any(one.matches(Slot("", name), offer, {}) for one in held))
        self._offers[name] = Offer(device=offer.device, tags=tuple(tags))
        self._complaints.pop(name, None)
        _log.info("Found %s", offer.device)

    def _complain(self, name: str, error: EdgekitError) -> None:
        if self._complaints.get(name) != error.message:
            _log.warning("%s; %s", error.message, error.hint)
        self._complaints[name] = error.message


def parse_tags(flags: Sequence[str]) -> dict[str, list[Selector]]:
    tags: dict[str, list[Selector]] = {}
    for flag in flags:
        name, _, devices = flag.partition("=")
        if not name.strip():
            raise InputError(f"`--tag {flag}` names no tag", "write `--tag NAME`, or `--tag NAME=SERIAL,SERIAL`")
        tags.setdefault(name.strip(), []).extend(map(Selector.parse, (devices or "all").split(",")))
    return tags
