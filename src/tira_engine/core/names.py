"""Names of slides and patients, as text and as names of files."""

import os
import re
import unicodedata

_NUMBER = re.compile(r" \(\d+\)$")


def as_text(name: str) -> str:
    """A file's name as valid text. Linux allows bytes in it that no table or page could hold."""
    return os.fsencode(name).decode(errors="replace") if os.name == "posix" else name


def as_typed(text: str) -> str:
    """One form for text that looks alike: macOS splits accents off, and web pages harden spaces."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def simplified(text: str) -> str:
    """A name or label without its case, spaces and punctuation, for matching it with others."""
    return re.sub(r"[\W_]+", "", text).casefold()


def safe_name(name: str) -> str:
    """A slide's name as one path component that is valid on every system."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$', "_", name) or "_"
    # Windows keeps these names for devices, whatever follows the dot.
    return re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", name)


def folder_key(name: str) -> str:
    """A form that is equal for any two names that some file system would treat as the same."""
    return unicodedata.normalize("NFC", safe_name(name)).casefold()


def unique_name(name: str, taken: set[str]) -> str:
    """`name`, numbered if its `folder_key` is in `taken`, to which it is then added."""
    unique = name = as_text(name)
    number = 1
    while folder_key(unique) in taken:
        number += 1
        unique = f"{name} ({number})"
    taken.add(folder_key(unique))
    return unique


def is_numbered(name: str) -> bool:
    """Whether a name ends in a number such as " (2)", which `unique_name` may have added."""
    return bool(_NUMBER.search(name))


def unnumbered(name: str) -> str:
    return _NUMBER.sub("", name)
