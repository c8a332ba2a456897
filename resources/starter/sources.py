"""The starter's public sources, as listed in sources.toml, and reading files out of them."""

import subprocess
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = tomllib.loads((HERE / "sources.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class AtlasSlide:
    """A slide of the Histopathology Atlas. `mpp` is that of the atlas's finest level."""

    name: str
    case: str
    commit: str
    dzi: str
    mpp: float
    kind: str
    organ: str

    @property
    def has_tumor(self) -> bool:
        """Other neoplasms are not what the starter scores."""
        return self.kind in ("carcinoma", "adenoma")


ATLAS = tuple(AtlasSlide(name, **entry) for name, entry in SOURCES["atlas"].items())


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository. Files are read from git itself, so nothing is checked out."""

    clone: Path
    commit: str

    @classmethod
    def of(cls, repository: str, commit: str, clones: Path) -> "Snapshot":
        """The commit in `clones/OWNER/NAME`, which is cloned from GitHub if it is not there."""
        clone = clones / repository
        if not clone.exists():
            url = f"https://github.com/{repository}"
            subprocess.run(["git", "clone", "--bare", url, clone], check=True)
        return cls(clone, commit)

    def _git(self, *arguments: str, given: str = "") -> bytes:
        command = ["git", "--git-dir", self.clone, *arguments]
        return subprocess.run(command, input=given.encode(), capture_output=True, check=True).stdout

    def files(self, folder: str) -> list[str]:
        listing = self._git("ls-tree", "-r", "-z", "--name-only", self.commit, f"{folder}/")
        return listing.decode().split("\0")[:-1]

    def read(self, files: Sequence[str]) -> Iterator[bytes]:
        """The content of each file, in order."""
        requests = "".join(f"{self.commit}:{file}\n" for file in files)
        answers, start = self._git("cat-file", "--batch", given=requests), 0
        for _ in files:
            # Each answer is a line that ends in the size, then the content and a line break.
            body = answers.index(b"\n", start) + 1
            end = body + int(answers[start:body].split()[-1])
            yield answers[body:end]
            start = end + 1
