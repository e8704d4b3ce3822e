"""Work on a volume block by block. Nothing here knows of cells."""

from jaxcell.blockwise.budget import Budget
from jaxcell.blockwise.executor import Threads, run_blocks
from jaxcell.blockwise.journal import Result, Results
from jaxcell.blockwise.layout import Block, Layout
from jaxcell.blockwise.mask import Mask
from jaxcell.blockwise.record import RunRecord
from jaxcell.blockwise.shards import Shard
