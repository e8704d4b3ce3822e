"""Work on a volume block by block. Nothing here knows of cells."""

from jaxcell.blockwise.executor import run_blocks
from jaxcell.blockwise.layout import Block, Layout

__all__ = ["Block", "Layout", "run_blocks"]
