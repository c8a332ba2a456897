"""Doing the same work on many items: here, one after another, or spread with Dask."""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tira_engine.core.device_name import AUTO, wanted_device
from tira_engine.core.errors import TiraError, portable
from tira_engine.core.notes import Note

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_TIMEOUT_S = 15
_LOOPBACK = "127.0.0.1"
# Torch's seed and thread count belong to the process, so a worker takes one item at a time.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    """Where work is spread with Dask. Give one of the two.

    Attributes:
        workers: Start this many processes on this machine.
        scheduler: Use an existing cluster: its address, or the path of its `.json` scheduler file.

    Raises:
        TiraError: Both are given, or neither.
    """

    workers: int | None = None
    scheduler: Path | str | None = None

    def __post_init__(self) -> None:
        if (self.workers is None) == (self.scheduler is None):
            text = "Give either a number of workers or a scheduler."
            raise TiraError(Note("workers_or_scheduler", text))


def run_each(
    work: Callable[[T], R], items: Sequence[T], cluster: Cluster | None = None
) -> Iterator[tuple[T, R | TiraError]]:
    """Each item with its outcome, as it ends. An item that fails does so alone."""
    if cluster is None or not items:
        yield from ((item, _attempt(work, item)) for item in items)
        return
    with _connected(cluster) as client:
        suspects = []
        for item, outcome in _spread(client, work, items):
            if outcome is _KILLED:
                suspects.append(item)
            else:
                yield item, outcome
        # Dask blames every item that a dying worker held, so each gets another try on its own.
        for suspect in suspects:
            yield from _spread(client, work, [suspect])


_KILLED = TiraError(
    Note("workers_died", "Every worker that tried it died. It may need more memory than they have.")
)


@dataclass(frozen=True, eq=False)
class _Task:
    """One item and its work. Passed as plain arguments, Dask would search them for other tasks."""

    work: Callable[[Any], Any]
    item: Any

    def run(self) -> Any:
        with _ONE_AT_A_TIME:
            return _attempt(self.work, self.item)


def _attempt(work: Callable[[T], R], item: T) -> R | TiraError:
    try:
        return work(item)
    except Exception as error:
        if os.environ.get("TIRA_DEBUG"):
            raise
        return portable(error)


def _spread(client: Any, work: Callable[[T], Any], items: Sequence[T]) -> Iterator[tuple[T, Any]]:
    from distributed import KilledWorker, as_completed

    futures = {client.submit(_Task(work, item).run, pure=False): item for item in items}
    for future in as_completed(list(futures), loop=client.loop):
        try:
            outcome = future.result()
        except KilledWorker:
            outcome = _KILLED
        yield futures.pop(future), outcome
        # Were the result kept on its worker, that worker's death would have it computed again.
        future.release()


@contextmanager
def _connected(cluster: Cluster) -> Iterator[Any]:
    from distributed import Client

    with ExitStack() as stack:
        where: Any = cluster.scheduler or stack.enter_context(_local(cluster.workers or 1))
        if str(where).lower().endswith(".json"):
            where = _address_in(Path(where))
        try:
            client = Client(where, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            text = f"No Dask scheduler answers at {where}. Check its address."
            raise TiraError(Note("no_scheduler", text)) from error
        yield stack.enter_context(client)


def _address_in(scheduler_file: Path) -> str:
    """The scheduler's address. Dask itself would wait for ever for a missing or empty file."""
    try:
        return str(json.loads(scheduler_file.read_bytes())["address"])
    except FileNotFoundError as error:
        text = f"{scheduler_file} does not exist. Check its path, and start the scheduler first."
        raise TiraError(Note("no_scheduler", text)) from error
    except (ValueError, LookupError, TypeError) as error:
        text = f"{scheduler_file} is not a Dask scheduler file: it has no address."
        raise TiraError(Note("no_scheduler", text)) from error


def worker_environments(workers: int, gpus: Sequence[str], cores: int) -> list[dict[str, str]]:
    """Each local worker's share of the cores, and its own GPU, taking them in turn."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, cores // workers)))
    return [
        threads | ({"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {})
        for number in range(workers)
    ]


def _visible_gpus() -> list[str]:
    import torch

    # A worker that is pinned to one GPU would not see the one that the user named.
    if wanted_device() not in (AUTO, "cuda"):
        return []
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


@contextmanager
def _local(workers: int) -> Iterator[Any]:
    """Processes that listen on loopback alone, with keys of their own: a login node is shared."""
    import dask
    from dask.system import CPU_COUNT
    from distributed import Nanny, Scheduler, Security, SpecCluster

    security = Security.temporary()
    common = {"host": _LOOPBACK, "protocol": "tls", "security": security, "dashboard": False}
    common["dashboard_address"] = f"{_LOOPBACK}:0"
    worker = common | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    specs = {
        number: {"cls": Nanny, "options": worker | {"env": environment}}
        for number, environment in enumerate(
            worker_environments(workers, _visible_gpus(), CPU_COUNT)
        )
    }
    settings: dict[str, Any] = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "distributed.nanny.pre-spawn-environ": {},
    }
    scheduler = {"cls": Scheduler, "options": common}
    with (
        dask.config.set(settings),
        SpecCluster(specs, scheduler, security=security, silence_logs=logging.ERROR) as cluster,
    ):
        yield cluster
