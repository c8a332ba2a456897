"""Asking which organ a slide, or a worklist's slides, are from."""

from collections.abc import Callable

from qtpy.QtWidgets import QComboBox, QWidget

from napari_tira.widgets.parts import label, row, stack
from tira_engine.frontend import ORGANS


class OrganChooser(QWidget):
    """A question and its answers. `on_choice` gets an organ, or None if it is taken back."""

    def __init__(self, question: str, on_choice: Callable[[str | None], object]) -> None:
        super().__init__()
        self.question, self.choices = label(question), QComboBox()
        self.choices.addItem("Not named", None)
        for organ in ORGANS:
            self.choices.addItem(organ.capitalize(), organ)
        self.choices.setToolTip("Outside the model's own organs, a score gets no call.")
        self.choices.activated.connect(lambda _: on_choice(self.choices.currentData()))
        stack(self, row(self.question, self.choices, stretch=0))

    def show_organ(self, organ: str | None) -> None:
        self.choices.setCurrentIndex(ORGANS.index(organ) + 1 if organ in ORGANS else 0)
