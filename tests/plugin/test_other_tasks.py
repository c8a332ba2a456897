"""The panel in a real window, with models of other tasks and tissue classes."""

from dataclasses import replace

from helpers import read_csv, write_tiff
from qtpy.QtWidgets import QAbstractButton, QLabel, QScrollArea, QWidget

from tira_engine import TissueClass, TissueSet


def words_on_show(window):
    """The text and tooltips of all that is visible in the dock, and the names of the layers."""
    widgets = [one for one in window.dock_widget.findChildren(QWidget) if one.isVisible()]
    texts = [one.text() for one in widgets if isinstance(one, QLabel | QAbstractButton)]
    names = [layer.name for layer in window.viewer.layers]
    return " ".join([*texts, *(one.toolTip() for one in widgets), *names])


def column(tree, index):
    return [tree.topLevelItem(line).text(index) for line in range(tree.topLevelItemCount())]


def test_a_braf_model_is_shown_as_braf_and_never_as_msi(window, braf_model_dir, scene, tmp_path):
    panel, tree = window.panel, window.panel.worklist.tree
    window.open(write_tiff(tmp_path / "a.tif", scene[1000:2200, 1400:2600]))
    window.predict()
    panel.maps.buttons["tmb"].click()
    tree.sortByColumn(3, tree.header().sortIndicatorOrder())
    window.session.load_model(braf_model_dir)
    window.settle()
    score = window.predict().scores["BRAF"].probability
    assert window.session.overlays.visible_map() == "attention"
    assert [card.value.text() for card in panel.scores.cards.values()] == [f"BRAF {score:.2f}"]
    assert [one.text() for one in panel.maps.buttons.values()] == ["Attention", "Tissue", "BRAF ±"]
    panel.maps.buttons["BRAF"].click()
    panel.sections["tiles"].set_open(True)
    window.settle()
    assert window.session.result.tissues.codes == ("TUM", "STR", "LYM", "NEC")
    words = words_on_show(window)
    for said in ("Evidence, BRAF", "For BRAF-positive", "against BRAF-positive", "BRAF AUROC"):
        assert said in words
    assert "MSI" not in words.upper()
    assert "TMB" not in words.upper()

    write_tiff(tmp_path / "b.tif", scene[800:2000, 1000:2200])
    panel.worklist.add_folder(tmp_path)
    window.settle()
    headings = [tree.headerItem().text(index) for index in range(tree.columnCount())]
    assert (headings, tree.sortColumn()) == (["Slide", "BRAF", "State"], 1)
    assert column(tree, 2) == ["done", "done"]
    first, second = (tree.topLevelItem(line).entry.scores["BRAF"] for line in (0, 1))
    assert first > second
    assert f"{score:.2f}" in column(tree, 1)
    window.session.worklist.export(window.session.card, tmp_path / "out")
    table = read_csv(tmp_path / "out" / "scores.csv")
    assert (table["BRAF"].notna().all(), "msi" in table) == (True, False)

    # The same result, as a model with many long names and other tissue classes would give it.
    result = window.session.result
    tasks = tuple(f"A_mutation_with_a_long_name_{number}" for number in range(5))
    renamed = (TissueClass(one.code, f"Our {one.code}", "#123456") for one in result.tissues)
    window.session.predicting.shared.emit(
        replace(
            result,
            model=replace(result.model, tasks=tasks, outputs=tasks, tissues=TissueSet((*renamed,))),
            scores={task: replace(result.scores["BRAF"], task=task) for task in tasks},
            maps=replace(result.maps, evidence=result.maps.evidence.repeat(5, axis=1)),
        )
    )
    panel.tabs.setCurrentIndex(0)
    window.settle()
    panel.maps.buttons[tasks[4]].click()
    window.settle()
    assert list(panel.scores.cards) == list(tasks)
    assert panel.gallery.captions[1].text() == f"For {tasks[4]}-positive"
    scroll = panel.findChild(QScrollArea)
    assert scroll.widget().width() <= scroll.viewport().width()
    panel.maps.buttons["tissue"].click()
    x, y = result.tiling.xy_px[result.maps.attention.argmax()]
    window.viewer.cursor.position = ((y + 100) / 2, (x + 100) / 2)
    assert panel.maps.readout.text().startswith("Our TUM")
    assert "Our&nbsp;LYM" in panel.maps.legend.text()
    assert "Our STR" in set(window.session.overlays.layers["tissue"].features["class"])
