"""Where torch runs, and running it repeatably."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and hand the caller's random state back after it."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Where it is emulated, it is the slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type != "cpu" or not torch.cpu._is_avx512_bf16_supported():
        return False
    # The processor's flags ignore a limit that was set on oneDNN, which does the multiplying.
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
