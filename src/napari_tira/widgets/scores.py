"""The scores against their thresholds, and the notes that go with them."""

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_tira.widgets.parts import (
    CAUTION_STYLE,
    ERROR_STYLE,
    SMALL_STYLE,
    Swappable,
    column,
    label,
    row,
    shortened,
    show_text,
    stack,
)
from napari_tira.work.advice import advised
from tira_engine import Prediction, Score, task_named

_ACCENT = "#2f8fff"
_MARGIN_PX, _NAME_LENGTH = 4, 12
_SHOWN_ELSEWHERE = ("partial", "old_starter", "organ_assumed")


class Gauge(QWidget):
    """From 0 to 1: the score as a bar, each fold as a dot, the threshold as a line."""

    def __init__(self) -> None:
        super().__init__()
        self.score: Score | None = None
        self.setFixedHeight(16)
        self.setToolTip("Blue: the score. Dots: each fold. Line: the threshold. Band: sampling.")

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if self.score is None:
            return
        ink = self.palette().color(self.foregroundRole())
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.fillRect(self._span(0, 1), _faded(ink, 35))
        if self.score.interval:
            painter.fillRect(self._span(*self.score.interval), _faded(QColor(_ACCENT), 100))
        if not self.score.no_call:
            painter.fillRect(QRectF(self._x(self.score.cut) - 0.75, 0, 1.5, 16), ink)
        painter.setBrush(_faded(ink, 170))
        for fold in self.score.folds:
            painter.drawEllipse(QPointF(self._x(fold), 8), 2.5, 2.5)
        painter.fillRect(QRectF(self._x(self.score.probability) - 2, 1, 4, 14), QColor(_ACCENT))
        painter.end()

    def _x(self, value: float) -> float:
        return _MARGIN_PX + value * (self.width() - 2 * _MARGIN_PX)

    def _span(self, low: float, high: float) -> QRectF:
        return QRectF(self._x(low), 4, self._x(high) - self._x(low), 8)


def _faded(color: QColor, alpha: int) -> QColor:
    return QColor(color.red(), color.green(), color.blue(), alpha)


class ScoreCard(QWidget):
    """One task's score, its call and its gauge."""

    def __init__(self) -> None:
        super().__init__()
        self.value = label(style="font-size: 20px; font-weight: bold;", wrap=False)
        self.verdict, self.gauge, self.details = label(), Gauge(), label(style=SMALL_STYLE)
        stack(self, row(self.value, self.verdict, stretch=1), self.gauge, self.details)

    def show_score(self, score: Score) -> None:
        name = task_named(score.task).label
        self.value.setText(f"{shortened(name, _NAME_LENGTH)} {score.probability:.2f}")
        self.value.setToolTip(name)
        self.verdict.setText(score.verdict)
        self.details.setText(score.details)
        self.gauge.score = score
        self.gauge.update()


class ScoresView(QWidget):
    """A card for each score of the result, under the state of the run and over the notes."""

    def __init__(self) -> None:
        super().__init__()
        self.state, self.notes = label(style=CAUTION_STYLE), label(style=SMALL_STYLE)
        self.cards: dict[str, ScoreCard] = {}
        self._card_place = Swappable()
        self.withdrawn = label(style=ERROR_STYLE)
        stack(self, self.withdrawn, self.state, self._card_place, self.notes)

    def show_result(self, result: Prediction | None, *, is_running: bool) -> None:
        self.setVisible(result is not None)
        scores = result.scores if result else {}
        if list(scores) != list(self.cards):
            self.cards = {task: ScoreCard() for task in scores}
            self._card_place.set_content(column(*self.cards.values()))
        for task, score in scores.items():
            self.cards[task].show_score(score)
        show_text(self.state, _state(result, is_running) if result else "")
        # Without a score, the first note is the reason, which the state has already given.
        notes = result.notes[0 if scores else 1 :] if result else ()
        show_text(self.withdrawn, "".join(note for note in notes if note.code == "old_starter"))
        remarks = (advised(note) for note in notes if note.code not in _SHOWN_ELSEWHERE)
        show_text(self.notes, "\n".join(remarks))


def _state(result: Prediction, is_running: bool) -> str:
    tiles = f"{result.tiling.count:,} of {result.tiling.total:,} tiles"
    if is_running and result.reason == "no_tumor":
        return f"Looking for tumor: none found in {tiles}."
    if not result.scores:
        return f"{'No score yet' if is_running else 'Not assessable'}. {advised(result.notes[0])}"
    if not result.is_partial:
        return ""
    settled = "settled" if result.is_settled else "not settled yet"
    if is_running:
        return f"Provisional, from {tiles}: {settled}."
    return f"Partial, from {tiles}: {settled}. Predict resumes."
