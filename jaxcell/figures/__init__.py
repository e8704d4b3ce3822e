"""Pictures of results. Each function returns a Matplotlib figure, and `encoded` its file."""

from jaxcell.figures.style import SIGNATURE, SUFFIXES, encoded

__all__ = ["SIGNATURE", "SUFFIXES", "encoded"]
