"""Keeps a dispatcher and its hosts talking until every job has a result, with a thread for each host."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from edgekit.lab.hosts.messages import Call, HostLostError, Link
from edgekit.lab.running.dispatcher import Dispatcher, Progress

_TICK_S = 0.5
_log = logging.getLogger(__name__)


class Driver:
    def __init__(self, dispatcher: Dispatcher, run: str) -> None:
        self._dispatcher, self._run = dispatcher, run
        self._lock, self._over = threading.Lock(), threading.Event()
        self._threads: dict[str, threading.Thread] = {}
        self._faults: list[Exception] = []

    def drive(self, links: Callable[[], Iterable[Link]], show: Callable[[Progress], None] | None = None) -> None:
        try:
            while not self._over.is_set():
                self._follow(links())
                with self._lock:
                    for host in self._dispatcher.hosts_in_use - self._threads.keys():
                        self._dispatcher.lose_host(host, f"the worker `{host}` has gone")
                    self._dispatcher.tick()
                    if self._dispatcher.finished:
                        break
                    progress = show and self._dispatcher.progress()
                if show and progress:
                    show(progress)
                self._over.wait(_TICK_S)
        finally:
            with self._lock:  # no thread writes after this
                self._over.set()
        if self._faults:
            raise self._faults[0]
        for thread in self._threads.values():
            thread.join(2 * _TICK_S)

    def _follow(self, links: Iterable[Link]) -> None:
        for link in links:
            if link.name not in self._threads or not self._threads[link.name].is_alive():
                self._threads[link.name] = threading.Thread(target=self._guarded, args=(link,), daemon=True)
                self._threads[link.name].start()

    def _guarded(self, link: Link) -> None:
        try:
            self._talk(link)
        except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
            self._faults.append(error)
            self._over.set()

    def _talk(self, link: Link) -> None:
        call = Call(self._run)
        try:
            while not self._over.is_set():
                report = link.exchange(call)
                with self._lock:
                    if self._over.is_set():
                        return
                    call = self._dispatcher.answer(link.name, report)
                    if self._dispatcher.finished:
                        self._over.set()
        except HostLostError as error:
            with self._lock:
                if not self._over.is_set():
                    _log.warning("%s", error.message)
                    self._dispatcher.lose_host(link.name, error.message)
            return
        with suppress(HostLostError):
            link.exchange(Call(self._run, settled=call.settled, offers_seen=call.offers_seen))
