"""Synthetic images with known cell centres: plain ones, and a simulator of real tissue."""

from jaxcell.phantoms.plain import draw_cells, make_phantom, photograph, scatter_cells
from jaxcell.phantoms.simulator import Simulated, simulate
