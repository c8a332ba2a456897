"""One input: what a path stands for, and which files it is made of."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tira_engine.bags.feature_file import FEATURE_SUFFIXES
from tira_engine.bags.from_tiles import tile_images, visible_in
from tira_engine.core.errors import SlideError, TiraError
from tira_engine.core.names import as_text, is_numbered, unnumbered
from tira_engine.core.notes import Note
from tira_engine.slides.readers import is_slide, is_whole_slide, slide_files, slide_stem


@dataclass(frozen=True)
class Input:
    """A slide, feature file or folder of tile images that will become one bag.

    Get them from `find_inputs`, or one from `Input.at`.

    Attributes:
        path: The file or folder.
        name: Its name in results: the file's stem, numbered if another input has that stem too.
        kind: "slide", "features" or "tiles".
        slide: For a feature file, the slide that its tiles are to be laid on.
        patient: The patient that the user says it belongs to.
        problem: Why it cannot be used, if the search could already tell.
    """

    path: Path
    name: str
    kind: Literal["slide", "features", "tiles"]
    slide: Path | None = None
    patient: str | None = None
    problem: Note | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))
        object.__setattr__(self, "slide", Path(self.slide) if self.slide else None)

    @classmethod
    def at(cls, source: "Input | Path | str") -> "Input":
        """The input at a path. A folder that is not one slide is taken to hold tile images."""
        if isinstance(source, Input):
            return source
        path = Path(source)
        if path.is_dir():
            # A link keeps its own name, which may be a pseudonym for its target's.
            path = Path(os.path.abspath(path))  # noqa: PTH100
            if not is_slide(path):
                return cls(path, path.name, "tiles")
            return cls(path, slide_stem(path) if path.suffix else path.name, "slide")
        kind: Literal["slide", "features"]
        kind = "features" if path.suffix.lower() in FEATURE_SUFFIXES else "slide"
        return cls(path, path.stem, kind)

    @property
    def given_name(self) -> str:
        """The name without a number that we added."""
        is_users = self.name in (as_text(self.path.name), as_text(self.path.stem))
        return unnumbered(self.name) if is_numbered(self.name) and not is_users else self.name

    def files(self) -> list[Path]:
        """Every file that its bag is made from."""
        if self.problem:
            raise TiraError(self.problem)
        if not os.path.exists(self.path):  # noqa: PTH110
            kind = "is a link that leads nowhere" if self.path.is_symlink() else "does not exist"
            raise SlideError(f"{self.path} {kind}.")
        if self.kind == "tiles":
            return self._tile_files()
        if self.kind == "features":
            return [self.path, *(Input.at(self.slide).files() if self.slide else ())]
        return slide_files(self.path)

    def _tile_files(self) -> list[Path]:
        entries = (Path(str(entry)) for entry in visible_in(self.path))
        if slide := next(filter(is_whole_slide, entries), None):
            text = (
                f"{self.name} is no folder of tile images: {slide.name} in it is a whole slide. "
                "Name that slide itself."
            )
            raise TiraError(Note("not_tile_images", text, name=slide.name))
        return [Path(str(file)) for file in tile_images(self.path)]
