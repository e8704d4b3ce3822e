"""What all figures share."""

import io
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from jaxcell._core import one_of

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
# Okabe and Ito's colours, which the colour-blind tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
# Text stays text, also in a drawing program and where a name holds a dollar sign.
TEXT: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "text.parse_math": False}
PAPER = TEXT | {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "figure.constrained_layout.use": True,
    "figure.dpi": 300,
    "legend.frameon": False,
}


def for_paper[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(draw)
    def styled(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(PAPER):
            return draw(*args, **kwargs)

    return styled


def suffix_for(kind: str) -> str:
    return "." + one_of(kind.lstrip("."), [suffix[1:] for suffix in FIGURE_SUFFIXES], "`figures`")


def encoded(figure: Figure, suffix: str = ".png") -> bytes:
    kind, buffer = suffix[1:].lower(), io.BytesIO()
    metadata = {"Software" if kind == "png" else "Creator": "jaxcell"}
    with matplotlib.rc_context(TEXT):
        figure.savefig(buffer, format=kind, metadata=metadata)
    return buffer.getvalue()
