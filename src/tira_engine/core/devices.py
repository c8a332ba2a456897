"""Where torch runs, and running it there safely and repeatably."""

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch

from tira_engine.core.device_name import AUTO, wanted_device
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note


def best_device() -> torch.device:
    """The device that the user asked for, or else the first GPU that works, or else the CPU."""
    name = wanted_device()
    if name == AUTO:
        return torch.device(next((gpu for gpu in _gpus() if not _failure(gpu)), "cpu"))
    if failure := _failure(name):
        text = (
            f"The device {name} does not work: {failure}. Choose auto or cpu, or install a build "
            "of torch that supports it."
        )
        raise TiraError(Note("bad_device", text, device=name))
    return torch.device(name)


def _gpus() -> list[str]:
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [*cards, "mps"] if torch.backends.mps.is_available() else cards


@functools.cache
def _failure(name: str) -> str | None:
    """Why the device cannot be used. torch also lists GPUs that it has no kernels for."""
    if name == "cpu":
        return None
    if not {name, f"{name}:0"} & set(_gpus()):
        return f"torch sees {', '.join(_gpus()) or 'no GPU'}"
    try:
        _compute_on(torch.device(name))
    except RuntimeError as error:
        return str(error).partition("\n")[0].rstrip(".")
    return None


def _compute_on(device: torch.device) -> None:
    """One call each into torch's own kernels, the convolutions and the matrix products."""
    with working_on(device):
        ones = torch.ones(1, 1, 4, 4, device=device)
        (torch.nn.functional.conv2d(ones, ones, padding=2) @ ones.new_ones(5, 5)).cpu()


class _PlainCuda:
    """A context in which CUDA computes fp32 in full precision, and compiles no kernel.

    torch would round convolutions to TF32, and build some products with a C compiler, which many
    machines lack. Its switches are global, so the last thread out hands the caller's back.
    """

    def __init__(self) -> None:
        self._lock, self._threads, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._threads += 1
            if self._threads == 1:
                for owner, name, value in _plain_switches():
                    self._undo.callback(setattr, owner, name, getattr(owner, name))
                    setattr(owner, name, value)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads:
                self._undo.close()


def _plain_switches() -> Iterator[tuple[object, str, object]]:
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    for kernels in (torch.backends.cuda.matmul, convolutions):
        yield kernels, "fp32_precision", "ieee"
    # A torch without this module compiles nothing unasked.
    if native := getattr(torch.backends, "python_native", None):
        for language in native.available_dsls:
            yield getattr(native, language), "enabled", False


# Two threads inside MPS at once abort the whole process, so there they take turns.
_GUARDS: dict[str, AbstractContextManager[object]] = {
    "cuda": _PlainCuda(),
    "mps": threading.RLock(),
}


def working_on(device: torch.device) -> AbstractContextManager[object]:
    """Hold this around all work on a device."""
    return _GUARDS.get(device.type, nullcontext())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and hand the caller's random state back after it.

    Only the GPU in use is touched. Reading another's state would take memory on it, or fail.
    """
    device = best_device()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Where it is emulated, it is the slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu" or not torch.cpu.get_capabilities().get("avx512_bf16"):
        return False
    # The processor's flags ignore a limit that was set on oneDNN, which does the multiplying.
    # Its own check is private, and a torch without it is left in fp32.
    ask_onednn = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", None)
    return bool(ask_onednn and ask_onednn())
