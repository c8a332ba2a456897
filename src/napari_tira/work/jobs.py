"""Running work on a background thread, and delivering what it sends on the window's thread."""

import ctypes
import logging
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, Signal

from tira_engine import Progress, TiraError
from tira_engine.frontend import Link

_PROGRESS_EVERY_S = 0.1
_log = logging.getLogger(__name__)


def _hand_back_memory() -> None:
    """Return freed memory to Linux. glibc would keep hundreds of MB after a day's slides."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Job(QObject):
    """Runs one piece of work at a time, and drops whatever earlier work still sends.

    `progressed` and `shared` carry what the work sends through its `Link`. `succeeded` carries what
    it returns, and `failed` what it raises.
    """

    progressed = Signal(object)
    shared = Signal(object)
    succeeded = Signal(object)
    failed = Signal(object)
    busy_changed = Signal(bool)
    _arrived = Signal(object, str, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._stop: threading.Event | None = None
        self._threads: list[threading.Thread] = []
        self._arrived.connect(self._deliver)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.shut_down)

    @property
    def is_busy(self) -> bool:
        return self._stop is not None

    def start(self, work: Callable[[Link], object]) -> None:
        self.stop()
        self._stop = threading.Event()
        thread = threading.Thread(target=self._run, args=(work, self._stop))
        self._threads = [*(old for old in self._threads if old.is_alive()), thread]
        self.busy_changed.emit(True)
        thread.start()

    def stop(self) -> None:
        """Ask the work to end. What it then returns is still delivered."""
        if self._stop is not None:
            self._stop.set()

    def abandon(self) -> None:
        """Ask the work to end, and ignore whatever it still sends."""
        self.stop()
        self._end()

    def shut_down(self) -> None:
        self.abandon()
        for thread in self._threads:
            thread.join()

    def _end(self) -> None:
        if self._stop is not None:
            self._stop = None
            self.busy_changed.emit(False)

    def _run(self, work: Callable[[Link], object], stop: threading.Event) -> None:
        last = (0.0, "")

        def send(signal: str, value: object) -> None:
            try:
                self._arrived.emit(stop, signal, value)
            except RuntimeError:  # The panel has been closed.
                stop.set()

        def report(progress: Progress) -> None:
            nonlocal last
            if time.monotonic() - last[0] > _PROGRESS_EVERY_S or progress.stage != last[1]:
                last = (time.monotonic(), progress.stage)
                send("progressed", progress)

        try:
            send("succeeded", work(Link(stop, report, lambda value: send("shared", value))))
        except Exception as error:
            if not isinstance(error, TiraError):
                _log.exception("Background work failed")
            send("failed", error)
        _hand_back_memory()

    def _deliver(self, stop: threading.Event, signal: str, value: Any) -> None:
        if stop is self._stop:
            if signal in ("succeeded", "failed"):
                self._end()
            getattr(self, signal).emit(value)
