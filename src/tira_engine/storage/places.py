"""Keeping the names of the user's folders out of the files that are passed on.

A folder's name may hold a person's or a patient's. Tables and pages get a file's name alone.
Result and feature files must find their slide again, so they get a code for its folder, which only
this user's list of places turns back into a path.
"""

import os
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from tira_engine.storage.files import data_dir, writing
from tira_engine.storage.fingerprint import fingerprint

_CODED = re.compile(r"(place-[0-9a-f]{24})/([^/]*)")
_PATH_START = re.compile(r"""(?<![^\s'"(\[=])(?:/|[A-Za-z]:[\\/]|\\\\)(?=\S)""")
_SEPARATOR = re.compile(r"[\\/]")
_FOLDERS_WITHOUT_SPACES = re.compile(r"(?:[^\s\\/]*[\\/])*")


def place_code(path: Path | str) -> str:
    """Tells one path from another, without saying what either is."""
    return f"place-{fingerprint(os.fsencode(path))[:24]}"


def coded(path: str) -> str:
    """An absolute path with a code in place of its folder."""
    if not os.path.isabs(path):  # noqa: PTH117
        return path
    folder = Path(path).parent
    listed = data_dir() / "places" / place_code(folder)
    # Without the list, a report only lacks its pictures of the slide.
    with suppress(OSError):
        if not listed.exists():
            with writing(listed) as draft:
                draft.write_bytes(os.fsencode(folder))
    return f"{listed.name}/{Path(path).name}"


def decoded(text: str) -> str:
    """The path that `coded` was given, if that was by this user. Any other text stays as it is."""
    if match := _CODED.fullmatch(text):
        with suppress(OSError):
            return str(Path(os.fsdecode((data_dir() / "places" / match[1]).read_bytes()), match[2]))
    return text


def file_name(path: str) -> str:
    """The last part of a path, which may have been written on another system."""
    return PureWindowsPath(path).name


def without_folders(text: str, source: str = "") -> str:
    """A message with each absolute path cut to its last part.

    A folder's name may hold spaces. So a path is followed for as long as it names a folder that
    exists or that leads to `source`, and after that up to the next space.
    """
    position = 0
    while found := _PATH_START.search(text, position):
        position, end = found.span()
        for separator in _SEPARATOR.finditer(text, end):
            folder = text[position : separator.end()]
            if source.startswith(folder) or os.path.isdir(folder):  # noqa: PTH112
                end = separator.end()
        text = text[:position] + _FOLDERS_WITHOUT_SPACES.sub("", text[end:], count=1)
    return text
