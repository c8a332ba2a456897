"""Reporting the progress of long work through a callback."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """How far some long work has come.

    Attributes:
        stage: What is being done, in words for the user.
        done: How many steps of it are finished.
        total: How many steps it has, or 0 if that is not known.
    """

    stage: str
    done: int = 0
    total: int = 0


# A callback may raise to abandon the work.
OnProgress = Callable[[Progress], None]


def quiet(_: Progress) -> None:
    """The callback that reports nothing."""


def track(items: Sequence[T], stage: str, on_progress: OnProgress) -> Iterator[T]:
    """Yield the items, reporting each one as a step."""
    for done, item in enumerate(items):
        on_progress(Progress(stage, done, len(items)))
        yield item
    on_progress(Progress(stage, len(items), len(items)))
