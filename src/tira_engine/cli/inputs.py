"""What `tira predict` and `tira embed` say about their inputs."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from tira_engine.cli.console import say

if TYPE_CHECKING:
    from tira_engine.bags.inputs import Input

_MOST_NAMED = 10


def inputs_from(paths: list[Path], tile_folders: bool) -> "list[Input]":
    """The inputs that these paths lead to. Files that are passed over are counted aloud."""
    from tira_engine.bags.inputs import find_inputs

    return find_inputs(paths, tile_folders=tile_folders, on_passed_over=_tell_of_passed_over)


def _tell_of_passed_over(files: list[Path]) -> None:
    kinds = Counter(file.suffix.lower() or "without a suffix" for file in files)
    if kinds:
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        say(f"Passed over, as neither slides nor feature files: {counts}.")


def tell_of_number(item: "Input") -> None:
    """Say which file got a numbered name. The tables name no folders, and so cannot tell."""
    if item.name != item.given_name:
        say(f"{item.path} is called {item.name}, since another input has its name.")


def tied_by(table: Path, items: "list[Input]") -> "list[Input]":
    """The inputs with the patients that a table gives them. What does not match is listed."""
    from tira_engine.cohorts.case_table import read_cases

    tied, absent = read_cases(table).tie(items)
    untied = [item.name for item in tied if not item.patient]
    for what, names in (
        (f"Inputs that {table.name} gives no patient", untied),
        (f"Slides in {table.name} that are not among the inputs", absent),
    ):
        if names:
            more = ", ..." * (len(names) > _MOST_NAMED)
            say(f"{what} ({len(names)}): {', '.join(names[:_MOST_NAMED])}{more}")
    return tied
