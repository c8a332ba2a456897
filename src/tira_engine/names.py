"""Names of slides and patients, as text and as names of files."""

import os
import re
import unicodedata


def as_text(name: str) -> str:
    """Linux allows names that are not UTF-8, which no table or page could hold."""
    return os.fsencode(name).decode(errors="replace") if os.name == "posix" else name


def as_typed(text: str) -> str:
    """One form for text that looks alike: macOS splits accents off, and web pages harden spaces."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def key_of(text: str) -> str:
    """A name or label without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", text).casefold()


def safe_name(name: str) -> str:
    """A slide's name as one path component that is valid on every system."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$', "_", name) or "_"
    # Windows keeps these names for devices, whatever follows the dot.
    return re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", name)


def unique_name(name: str, taken: set[str]) -> str:
    """`name`, numbered if its file name is in `taken`, to which it is then added."""
    unique = name = as_text(name)
    number = 1
    while safe_name(unique).casefold() in taken:
        number += 1
        unique = f"{name} ({number})"
    taken.add(safe_name(unique).casefold())
    return unique
