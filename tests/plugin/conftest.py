import pytest

from napari_tira.widgets.panel import TiraPanel

PATIENCE_MS = 120_000


class Window:
    """A real napari window with the panel, driven as a user would."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        self.dock()

    def dock(self):
        docked = self.viewer.window.add_plugin_dock_widget("napari-tira", "MSI and TMB")
        self.dock_widget, self.panel = docked
        assert isinstance(self.panel, TiraPanel)
        self.session = self.panel.session
        self.settle()

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)

    def settle(self):
        self.qtbot.wait(80)
        self.wait(lambda: self.panel.is_at_rest())

    def open(self, slide):
        self.session.open(slide)
        self.settle()

    def predict(self):
        self.panel.predict_button.click()
        self.settle()
        return self.session.result


@pytest.fixture
def starter_window(make_napari_viewer, qtbot, npe2pm):
    with npe2pm.tmp_plugin(package="napari-tira"):
        window = Window(make_napari_viewer(show=True), qtbot)
        yield window
        window.panel.shut_down()


@pytest.fixture
def window(starter_window, model_dir):
    starter_window.session.load_model(model_dir)
    starter_window.settle()
    return starter_window
