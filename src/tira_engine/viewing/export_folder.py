"""Choosing a folder for an export, so that nothing of the user's is overwritten."""

from pathlib import Path

from tira_engine.core.names import folder_key, safe_name, unique_name


def unused_folder(parent: Path | str, name: str) -> Path:
    """A path in `parent` that does not exist yet: `name`, with a number if that is taken."""
    taken = {folder_key(entry.name) for entry in Path(parent).iterdir()}
    return Path(parent) / safe_name(unique_name(name, taken))
