"""A model, or the blob detector alone, set up for the cells of one image."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Grid, InputError, Shape, one_of, positive, require
from jaxcell._core.compiling import Numeric
from jaxcell.io import Volume
from jaxcell.io.views import unstretched
from jaxcell.models.blobs import MIN_ENCLOSED, RATIO, blob_scales, noise_near_faces
from jaxcell.models.card import DetectorConfig, Normalisation
from jaxcell.models.choice import suited
from jaxcell.models.frame import Frame
from jaxcell.models.inputs import MapConfig, Scaling
from jaxcell.models.levels import Levels
from jaxcell.models.maps import Measures
from jaxcell.models.model import Model
from jaxcell.nets import NetworkConfig, build_network

CENTRES = ("dog", "components", "min-max")
MAX_STRETCH = 20


@dataclass(frozen=True)
class CellSettings:
    """What a user says of the cells. What is None comes from the model, or is guessed."""

    diameter: float | None = None
    dark: bool | None = None
    threshold: float | None = None
    centres: str | None = None
    stretch: float | None = None

    def __post_init__(self) -> None:
        # As plain values, which JSON and `jit` both take.
        for name in "diameter", "threshold", "stretch":
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, positive(value, f"`{name}`"))
        require(1 <= (self.stretch or 1) <= MAX_STRETCH, "`stretch`", f"from 1 to {MAX_STRETCH}")
        object.__setattr__(self, "dark", None if self.dark is None else bool(self.dark))
        if self.centres is not None:
            object.__setattr__(self, "centres", one_of(self.centres, CENTRES, "`centres`"))


class Candidates(NamedTuple):
    """Peaks before pruning. Positions are in bins of the grid and radii in µm."""

    positions: Any
    score: Any
    radius: Any
    intensity: Any
    contrast: Any
    enclosed: Any
    bar: Any
    markers: Any

    def select(self, rows: np.ndarray | slice) -> "Candidates":
        return Candidates(*(column[rows] for column in self))


@dataclass(frozen=True, eq=False)
class Detector:
    """`config` is on the frame's grid, and `centres` is one of `CENTRES`."""

    model: Model | None
    frame: Frame
    dark: bool
    config: DetectorConfig
    centres: str = "dog"

    @classmethod
    def of(cls, volume: Volume, model: Model | None, cells: CellSettings) -> "Detector":
        """Reads no voxels."""
        if cells.centres == ("min-max" if model else "components"):
            needed = "`model='none'`" if model else "a model"
            raise InputError(f"`centres='{cells.centres}'` needs {needed}.")
        dark = bool(model and model.card.dark) if cells.dark is None else cells.dark
        centres = cells.centres or ("components" if model and model.card.components else "dog")
        if model:
            size = unstretched(volume, cells.stretch or 1).known_voxel_size
            model = suited(model, size, cells.diameter, dark, volume.shape)
            model = model.with_centres(centres)
            model.card.check_channels(volume.channels, volume.name)
        frame = Frame.for_cells(
            volume, model.card if model else None, cells.diameter, cells.stretch
        )
        # The scales of min-max only smooth, and so are finer.
        radius = frame.grid.diameter / 2 / (RATIO if centres == "min-max" else 1)
        config = model.card.on(frame.grid).active_detector if model else blob_scales(radius)
        config = replace(config, threshold=cells.threshold or config.threshold)
        return cls(model, frame, dark, config, centres)

    @property
    def grid(self) -> Grid:
        return self.frame.grid

    @property
    def normalisation(self) -> Normalisation:
        return self.model.card.normalisation if self.model else Normalisation()

    @property
    def markers(self) -> tuple[str, ...]:
        return self.model.card.architecture.markers if self.model else ()

    def reading(self, volume: Volume) -> "Detector":
        """The same, for the same image read another way."""
        return replace(self, frame=replace(self.frame, volume=volume))

    def levels(self) -> Levels:
        """As far as this detector needs them. Reads the sample."""
        if self.normalisation.method == "global":
            return self.frame.levels(self.dark, self.normalisation.offset)
        camera = self.frame.sample.camera(self.normalisation.offset, self.dark)
        return Levels(black=float(camera.black), least=float(camera.least))

    def scaling(self, levels: Levels) -> Scaling:
        values = levels.black, levels.least, levels.background, levels.unit(self.normalisation)
        return Scaling(*np.array([-1 if self.dark else 1, *values], np.float32))

    def map_config(self, shape: Shape, architecture: NetworkConfig | None) -> MapConfig:
        """For one of the card's two networks, or for none."""
        plain = MapConfig(shape, self.grid, self.frame.volume.channels)
        if not (self.model and architecture):
            return plain
        network = build_network(architecture, self.grid.ndim, self.model.card.own)
        method = self.normalisation.method
        return plain._replace(network=network, inputs=architecture.inputs, normalisation=method)

    @property
    def is_screened(self) -> bool:
        """Stored models that see globally are not, and find what they always did."""
        return bool(self.model) and self.grid.ndim == 3 and self.normalisation.method == "local"

    def centres_config(self, shape: Shape) -> MapConfig:
        config = self.map_config(shape, self.model.card.architecture if self.model else None)
        return config._replace(is_screened=self.is_screened)

    def gain(self, config: DetectorConfig) -> float:
        """The response that scores 1."""
        return 1.0 if self.centres == "min-max" else config.gain(self.grid.ndim)

    def candidates(
        self, positions: Numeric, score: Numeric, measures: Measures, scaling: Scaling
    ) -> tuple[Candidates, Numeric]:
        """With a mask of those that may be cells."""
        intensity = scaling.sign * measures.intensity + scaling.black
        found = Candidates(positions, score, *measures._replace(intensity=intensity))
        # Nothing is found where the image is constant, so that constant blocks can be skipped.
        may_be_cell = found.radius > 0
        if self.model is None:
            bar = found.bar * noise_near_faces(positions, self.grid, self.frame.bins)
            may_be_cell &= (score > bar) & (found.enclosed >= MIN_ENCLOSED)
        return found, may_be_cell
