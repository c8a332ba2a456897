"""Which device the user asks for. Nothing here loads torch, so a typo is refused at once."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note

DEVICE_VARIABLE = "TIRA_DEVICE"
AUTO = "auto"


def wanted_device() -> str:
    """`auto`, or a device by torch's name for it."""
    given = os.environ.get(DEVICE_VARIABLE, "")
    name = given.strip().lower() or AUTO
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", name):
        text = (
            f"'{given}' is not a device. Choose auto, cpu, cuda, cuda:1 or mps. Without a choice, "
            f"{DEVICE_VARIABLE} is read."
        )
        raise TiraError(Note("bad_device", text, device=given))
    return name


@contextmanager
def using_device(name: str) -> Iterator[None]:
    """Ask for a device inside the block. It goes by the environment, so local workers follow."""
    before = os.environ.get(DEVICE_VARIABLE)
    os.environ[DEVICE_VARIABLE] = name
    try:
        wanted_device()
        yield
    finally:
        if before is None:
            del os.environ[DEVICE_VARIABLE]
        else:
            os.environ[DEVICE_VARIABLE] = before
