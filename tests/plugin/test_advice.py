"""The words that the panel can show: its own, and those of the engine's code that it runs."""

import ast
import re
from pathlib import Path

import grimp
import pytest

from napari_tira.work.advice import ADVICE

SOURCE = Path(__file__).parents[2] / "src"
COMMAND_LINE = re.compile(r"(?<![\w-])--[a-z{]|`tira ")
# Its strings are those that it takes out of stored notes.
REWORDER = "tira_engine.prediction.old_results"


def strings_in(module):
    """Every piece of text in a module, but for its docstrings."""
    path = SOURCE.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant))
    plain = [c.value for c in constants if isinstance(c.value, str) and c not in docstrings]
    return plain + [ast.unparse(node) for node in nodes if isinstance(node, ast.JoinedStr)]


@pytest.fixture(scope="module")
def strings():
    """By module, for the plugin and all of the engine that its public names can reach."""
    graph = grimp.build_graph("tira_engine", "napari_tira", cache_dir=None)
    modules = graph.find_upstream_modules("napari_tira.widgets.panel")
    modules |= graph.find_descendants("napari_tira.demo") | {"napari_tira.widgets.panel"}
    used = {
        alias.name
        for path in (SOURCE / "napari_tira").glob("*/*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tira_engine")
        for alias in node.names
    }
    for stub in ("__init__.pyi", "frontend.pyi"):
        for line in ast.parse((SOURCE / "tira_engine" / stub).read_text(encoding="utf-8")).body:
            if line.names[0].name in used:
                home = f"tira_engine.{line.module}"
                modules |= {home, *graph.find_upstream_modules(home)}
    assert "tira_engine.slides.unsupported" in modules
    return {module: strings_in(module) for module in modules - {REWORDER}}


def test_no_message_that_the_panel_can_show_names_a_flag_or_a_command(strings):
    found = [
        (m, text) for m, texts in strings.items() for text in texts if COMMAND_LINE.search(text)
    ]
    assert not found


def test_the_panels_advice_is_for_codes_that_the_engine_gives(strings):
    of_engine = {t for m, texts in strings.items() if m.startswith("tira_engine") for t in texts}
    assert set(ADVICE) <= of_engine
