"""The kind of matplotlib figure that the API returns."""

from io import BytesIO

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A figure that a notebook shows, although pyplot does not know of it.

    Going through pyplot would open windows, and keep every figure in memory until it is closed.
    """

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()
