"""The choices that were made in reading a slide's pixels, which a result keeps and reports."""

from dataclasses import dataclass, replace

from tira_engine.core.notes import Note
from tira_engine.slides.resolution import Resolution

SQUARE = (1.0, 1.0)


@dataclass(frozen=True)
class Reading:
    """How a slide's pixels were read. The defaults describe an ordinary slide, and give no note."""

    # The file's pixels per pixel of the square plane that we work on, as (x, y).
    stretch: tuple[float, float] = SQUARE
    # Which of the file's planes was read, counted from 0.
    plane: int = 0
    planes: int = 1
    has_unusable_profile: bool = False
    # The believable um/px of the file, where the user gave another value.
    overridden_mpp: float | None = None

    def at(self, resolution: Resolution) -> "Reading":
        return replace(self, overridden_mpp=resolution.overridden_mpp)

    def notes(self) -> list[Note]:
        notes = []
        if mpp := self.overridden_mpp:
            text = (
                f"The file records a believable {mpp:.4g} um/px, but the resolution that you gave "
                "was used. Unless the file is wrong, score it again without one."
            )
            notes.append(Note("mpp_overridden", text, recorded_mpp=mpp))
        if self.planes > 1:
            text = (
                f"The file holds {self.planes} planes, as a z-stack does. The sharpest, "
                f"number {self.plane + 1}, was read."
            )
            notes.append(Note("sharpest_plane", text, plane=self.plane + 1, planes=self.planes))
        if self.stretch != SQUARE:
            text = "The file's pixels are not square, so they were resampled to square ones."
            notes.append(Note("pixels_not_square", text))
        if self.has_unusable_profile:
            text = "The file's color profile cannot be used, so its colors were taken as stored."
            notes.append(Note("unusable_profile", text))
        return notes
