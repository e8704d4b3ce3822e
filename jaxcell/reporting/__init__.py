"""Figures, and the web page about a run."""
