"""The figure class. This module loads Matplotlib, so import it only on first use."""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """Displays in a notebook, which a plain figure does only once pyplot is set up."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()
