"""Charts as images inside the page, one for wide screens and paper, and one for phones."""

import base64
import io
import threading
import warnings
from typing import Any, NamedTuple

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from alphainvest import plots

_drawing = threading.Lock()


class Picture(NamedTuple):
    """The `src` of each image, in which nothing can run or load."""

    wide: str
    narrow: str

    @classmethod
    def of(cls, figure: Figure) -> "Picture":
        """The same chart gives the same bytes."""
        wide = _image(figure)
        return cls(wide, _image(plots.narrowed(figure)))


def _image(figure: Figure) -> str:
    picture = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "alphainvest"}
    with _drawing, matplotlib.rc_context(settings), warnings.catch_warnings():
        # The browser draws the text, with fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # savefig would draw it twice, the first time only to lay it out.
        figure.set_dpi(144)
        canvas: Any = FigureCanvasSVG(figure)
        canvas.print_svg(picture, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
