import os
import threading

import pytest
import torch

from tira_engine import TiraError
from tira_engine.core import devices
from tira_engine.core.device_name import using_device


@pytest.fixture
def machine(monkeypatch):
    """Pretend to have GPUs, some of which this build of torch has no kernels for."""

    def have(cards=0, mps=False, broken=()):
        def compute_on(device):
            if str(device) in broken:
                raise RuntimeError("CUDA error: no kernel image is available\nMore text")

        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(devices, "_compute_on", compute_on)

    monkeypatch.delenv("TIRA_DEVICE", raising=False)
    devices._failure.cache_clear()
    yield have
    devices._failure.cache_clear()


@pytest.mark.parametrize(
    ("hardware", "expected"),
    [
        ({}, "cpu"),
        ({"mps": True}, "mps"),
        ({"cards": 2}, "cuda:0"),
        ({"cards": 2, "broken": ["cuda:0"]}, "cuda:1"),
        ({"cards": 1, "broken": ["cuda:0"]}, "cpu"),
    ],
)
def test_auto_takes_only_a_device_that_works(machine, hardware, expected):
    machine(**hardware)
    assert str(devices.best_device()) == expected


@pytest.mark.parametrize("name", ["cpu", "cuda", "cuda:1", " CUDA:1"])
def test_a_named_device_is_taken_inside_the_block_only(machine, name):
    machine(cards=2)
    with using_device(name):
        assert str(devices.best_device()) == name.strip().lower()
    assert "TIRA_DEVICE" not in os.environ


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("gpu", "'gpu' is not a device"),
        ("cuda:2", "torch sees cuda:0, cuda:1"),
        ("mps", "torch sees cuda:0"),
        ("cuda:1", r"no kernel image is available\. Choose auto or cpu"),
    ],
)
def test_a_named_device_is_never_replaced_in_silence(machine, monkeypatch, name, said):
    machine(cards=2, broken=["cuda:1"])
    monkeypatch.setenv("TIRA_DEVICE", name)
    with pytest.raises(TiraError, match=said):
        devices.best_device()


def switches():
    return [getattr(owner, name) for owner, name, _ in devices._plain_switches()]


def test_cuda_stays_plain_until_the_last_user_is_done():
    before, cuda = switches(), torch.device("cuda")
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    with devices.working_on(cuda):
        with devices.working_on(cuda):
            pass
        assert set(switches()) <= {"ieee", False}
    assert switches() == before


def test_threads_take_turns_on_mps():
    entered = threading.Event()

    def enter():
        with devices.working_on(torch.device("mps")):
            entered.set()

    with devices.working_on(torch.device("mps")):
        (other := threading.Thread(target=enter)).start()
        assert not entered.wait(0.05)
    other.join()
    assert entered.is_set()


def test_a_torch_without_the_private_check_stays_in_fp32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not devices.has_fast_bf16(torch.device("cpu"))
