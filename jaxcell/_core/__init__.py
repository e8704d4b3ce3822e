"""What every subject shares: errors, geometry, cells, tables of results and progress."""

from jaxcell._core.cells import Cells
from jaxcell._core.channels import Channels
from jaxcell._core.errors import InputError, import_extra, one_of, positive, require
from jaxcell._core.findings import Findings, ratio
from jaxcell._core.geometry import Box, Grid, Lengths, Shape, round_up, tiles_of, times
from jaxcell._core.progress import Progress, Stopwatch, in_bytes, listed, log
from jaxcell._core.types import ImageLike, Json, LengthsLike, PathLike, PointsLike
