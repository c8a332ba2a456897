"""How a training went: its learning curves and its held-out results, as tables and figures."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tira_engine.cohorts.score_reading import held_out_table
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notebook_figure import NotebookFigure
from tira_engine.core.notes import Note
from tira_engine.evaluation.plots import plot_scores, save_figure
from tira_engine.models.card import read_model_card
from tira_engine.models.folder import CURVES_FILE, CURVES_PLOT, HELD_OUT_PLOT, Model
from tira_engine.tables.table import read_table

_HELD_OUT = "held-out"


def read_curves(model: Model | Path | str) -> pd.DataFrame:
    """A model's learning curves, with a row for each epoch of each stage and fold.

    Args:
        model: A model, or its folder.

    Returns:
        The columns `stage` (1 or 2), `fold` (NaN for a stage 1 that all folds share), `epoch`,
            `loss`, `validation_loss`, `validation_auroc` (of the main task) and `kept` (1 for the
            epoch whose weights the model has). Where nobody was set aside, validation is NaN.

    Raises:
        TiraError: If the model was trained by a release that kept no curves.
    """
    folder = _folder(model)
    if not (folder / CURVES_FILE).is_file():
        text = f"The model {read_model_card(folder).name} has no learning curves. Train it again."
        raise TiraError(Note("no_curves", text, folder=str(folder)))
    return pd.read_csv(folder / CURVES_FILE)


def plot_training(model: Model | Path | str) -> Figure:
    """Plot each stage's loss and the validation AUROC by epoch, with a line for each fold.

    Args:
        model: A model, or its folder.

    Raises:
        TiraError: If the model was trained by a release that kept no curves.
    """
    return _curves_figure(read_curves(model))


def held_out_file(model: Model | Path | str) -> Path:
    """The table of a model's training patients and their held-out scores, `out_of_fold.csv`.

    Args:
        model: A model, or its folder.

    Raises:
        TiraError: If the model's records are not beside its folder.
    """
    return held_out_table(_folder(model))


def plot_held_out(model: Model | Path | str) -> Figure:
    """Plot the ROC, precision-recall and calibration curves of each task's held-out scores.

    Args:
        model: A model, or its folder.

    Raises:
        TiraError: If the model's records are not beside its folder, or hold no labels.
    """
    table, scores = read_table(held_out_file(model), ("patient", "model_id")), {}
    for task in read_model_card(_folder(model)).tasks:
        if f"{task}_label" not in table.cells:
            text = "The model's records hold no labels. Evaluate it with its label table instead."
            raise TiraError(Note("records_without_labels", text, task=task))
        labels = table.numbers(f"{task}_label")
        is_known = labels >= 0
        scores[task] = (labels[is_known] == 1, table.numbers(task)[is_known])
    return plot_scores(scores, label=_HELD_OUT)


def write_plots(
    curves: pd.DataFrame, scores: Mapping[str, tuple[Flags, Floats]], folder: Path
) -> None:
    """Save both figures. `scores` has each task's labels and held-out scores."""
    save_figure(_curves_figure(curves), folder / CURVES_PLOT)
    save_figure(plot_scores(scores, label=_HELD_OUT), folder / HELD_OUT_PLOT)


def _folder(model: Model | Path | str) -> Path:
    return model.folder if isinstance(model, Model) else Path(model)


def _curves_figure(curves: pd.DataFrame) -> Figure:
    """A panel for each curve that was recorded. A baseline, for example, has no stage 1."""
    first, second = (curves[curves["stage"] == stage] for stage in (1, 2))
    panels = [
        (rows, title, columns)
        for rows, title, columns in (
            (first, "Stage 1 loss", ("loss", "validation_loss")),
            (second, "Stage 2 loss", ("loss", "validation_loss")),
            (second, "Stage 2 validation AUROC", ("validation_auroc",)),
        )
        if rows[columns[0]].notna().any()
    ]
    figure = NotebookFigure((4.2 * len(panels), 4), layout="constrained")
    for place, (rows, title, columns) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), place, title=title, xlabel="Epoch")
        _draw_folds(axes, rows, columns)
    figure.supxlabel("Solid: training. Dashed: validation. Dot: the epoch kept.", fontsize="small")
    return figure


def _draw_folds(axes: Axes, curves: pd.DataFrame, columns: tuple[str, ...]) -> None:
    for number, (fold, rows) in enumerate(curves.groupby("fold", dropna=False)):
        name = "All folds" if pd.isna(fold) else f"Fold {number + 1}"
        for column in columns:
            axes.plot(
                rows["epoch"],
                rows[column],
                "-o" if column == "loss" else "--o",
                markevery=(rows["kept"] == 1).tolist(),
                color=f"C{number}",
                label=name if column == columns[0] else None,
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize="small")
