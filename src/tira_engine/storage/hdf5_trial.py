"""Trying an HDF5 file in another process, before this one opens it.

Damage to a file's structure can send the HDF5 library into an endless loop, which not even Ctrl-C
ends, or crash it. A second process can be killed. It reads the structure but none of the arrays,
and stays for further files, so a sound file costs little. That process runs this file as a script.
"""

import atexit
import faulthandler
import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import h5py
import psutil

# The limit is on processor time, which a slow disk or a busy machine does not use up. A sound
# file needs milliseconds, and more the more tiles it indexes.
_CPU_LIMIT_S, _CPU_LIMIT_S_PER_GB = 2.0, 2.0
_LOOK_EVERY_S = 0.05
# The second process ends itself after this long on one file, in case the first has been killed.
_ABANDONED_AFTER_S = 600


class _Trials:
    """The second process, started when first needed and again after each file that ends it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: Popen[bytes] | None = None
        self._pid = 0
        atexit.register(self._end)

    def passes(self, path: Path) -> bool:
        with self._lock, ThreadPoolExecutor(1) as listener:
            has_passed = False
            try:
                has_passed = self._try(path, listener)
            finally:
                if not has_passed:
                    self._end()
            return has_passed

    def _try(self, path: Path, listener: ThreadPoolExecutor) -> bool:
        child = self._running()
        assert child.stdin and child.stdout  # noqa: PT018
        limit_s = _CPU_LIMIT_S + _CPU_LIMIT_S_PER_GB * path.stat().st_size / 1e9 + self._cpu_s()
        child.stdin.write(json.dumps(str(path.absolute())).encode() + b"\n")
        child.stdin.flush()
        answer = listener.submit(child.stdout.readline)
        while not wait([answer], _LOOK_EVERY_S).done:
            if self._cpu_s() > limit_s:
                return False
        return bool(answer.result())

    def _running(self) -> Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            self._end()
            command = [sys.executable, "-P", __file__]
            self._child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            assert self._child.stdout
            # On Windows the child may be a launcher, so the process that works names itself.
            if not (greeting := self._child.stdout.readline()):
                raise ChildProcessError(f"{sys.executable} could not be started")
            self._pid = int(greeting)
        return self._child

    def _cpu_s(self) -> float:
        with suppress(psutil.NoSuchProcess):
            return float(sum(psutil.Process(self._pid).cpu_times()[:2]))
        return 0.0

    def _end(self) -> None:
        if self._child is not None:
            with suppress(BrokenPipeError), self._child as child:
                self._child = None
                child.kill()


_TRIALS = _Trials()


def require_safe_to_open(path: Path) -> None:
    """Raise `ValueError` for a file that hangs or crashes the library. Lesser damage passes."""
    if not _TRIALS.passes(path):
        raise ValueError("its structure cannot be followed")


def _read_structure(path: str) -> None:
    """Errors are passed over. The first process meets those that matter, and reports them."""
    with suppress(Exception), h5py.File(path, "r", locking=False) as file:
        _read_attributes(file)
        for key in file:
            with suppress(Exception):
                if isinstance(file.get(key, getlink=True), h5py.HardLink):
                    _read_attributes(file[key])
                    file[key].id.get_storage_size()


def _read_attributes(owner: h5py.HLObject) -> None:
    with suppress(Exception):
        for name in owner.attrs:
            with suppress(Exception):
                owner.attrs[name]


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        faulthandler.dump_traceback_later(_ABANDONED_AFTER_S, exit=True)
        _read_structure(json.loads(line))
        faulthandler.cancel_dump_traceback_later()
        print("read", flush=True)


if __name__ == "__main__":
    _serve()
