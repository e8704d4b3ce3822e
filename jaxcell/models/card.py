"""A model's card: all that there is to it but its weights."""

import dataclasses
import math
from dataclasses import asdict, dataclass, field, replace

from jaxcell._core import (
    Channels,
    Grid,
    InputError,
    Json,
    Lengths,
    LengthsLike,
    Shape,
    positive,
    require,
)
from jaxcell.nets import Module, Network, NetworkConfig, build_network

MAX_SCALES = 16


@dataclass(frozen=True)
class DetectorConfig:
    """The blob detector. Radii are in µm; the threshold applies to a cell's score."""

    min_radius: float
    max_radius: float
    ratio: float = 1.4
    overlap: float = 0.5
    threshold: float = 0.05

    def __post_init__(self) -> None:
        positive(self.min_radius, "min_radius")
        positive(self.threshold, "The threshold")
        require(self.min_radius <= self.max_radius < math.inf, "max_radius", "min_radius or more")
        require(self.ratio > 1, "ratio", "above 1")
        require(0 <= self.overlap <= 0.95, "overlap", "from 0 to 0.95")
        require(self.scales <= MAX_SCALES, "The number of scales", f"at most {MAX_SCALES}")

    @property
    def scales(self) -> int:
        return 1 + int(math.log(self.max_radius / self.min_radius, self.ratio) + 1e-6)

    @property
    def radii(self) -> tuple[float, ...]:
        """The radius of each Gaussian. Their differences are the scales, so there is one more."""
        return tuple(self.min_radius * self.ratio**i for i in range(self.scales + 1))

    def scaled(self, zoom: float) -> "DetectorConfig":
        radii = {"min_radius": zoom * self.min_radius, "max_radius": zoom * self.max_radius}
        return dataclasses.replace(self, **radii)

    def gain(self, ndim: int) -> float:
        """The response to a Gaussian blob of height 1 that fits a scale: the unit of a score."""
        return (1 + 1 / self.ratio) ** (-ndim / 2) - (1 + self.ratio) ** (-ndim / 2)


@dataclass(frozen=True)
class Normalisation:
    """How a network sees: by "local" contrast, or by the "global" levels of the image.

    `offset` is the camera's, in grey levels, or None to take it from each image. Stored models of
    versions 1 and 2 are global. They see asinh((image - background) / unit), where the unit is the
    larger of so many times the noise and the blobs' contrast.
    """

    method: str = "local"
    offset: int | None = None
    times_noise: float = 0.0
    times_contrast: float = 0.0

    def __post_init__(self) -> None:
        require(self.method in ("local", "global"), "method", "local or global")


@dataclass(frozen=True)
class Card:
    """All that there is to a model but its weights; docs/formats.md describes each field.

    `own` is a user's module. The card's file only names it, in `architecture`.
    """

    architecture: NetworkConfig
    voxel_size: Lengths
    diameter: float
    binning: Shape
    tolerance: Lengths
    dark: bool
    normalisation: Normalisation
    detector: DetectorConfig
    validation: Json = field(hash=False)
    training: Json = field(hash=False)
    mask: NetworkConfig | None = None
    components: DetectorConfig | None = None
    channels: Channels = Channels()
    own: Module | None = None
    stretch: float = 1.0

    @property
    def grid(self) -> Grid:
        return Grid(self.voxel_size, self.diameter, self.binning)

    @property
    def is_general(self) -> bool:
        """Whether it was pretrained, and so has no diameter or polarity of its own."""
        return "simulated" in self.training and "tuned" not in self.training

    @property
    def trained_voxel_size(self) -> LengthsLike | None:
        """That of the images, if `train` was given one. The card's own may be a resampled one."""
        return (
            None
            if "simulated" in self.training
            else self.training.get("config", {}).get("voxel_size")
        )

    def on(self, grid: Grid) -> "Card":
        """The card of the same weights, for cells of another size on the grid that suits them."""
        zoom = grid.diameter / self.diameter
        components = self.components and self.components.scaled(zoom)
        return replace(
            self, **asdict(grid), detector=self.detector.scaled(zoom), components=components
        )

    @property
    def active_detector(self) -> DetectorConfig:
        """The settings that turn the map into centres."""
        return self.components or self.detector

    @property
    def mask_network(self) -> Network | None:
        return build_network(self.mask, len(self.voxel_size)) if self.mask else None

    @property
    def network(self) -> Network:
        return build_network(self.architecture, len(self.voxel_size), self.own)

    def check_channels(self, given: Channels, name: str) -> None:
        own = self.channels
        if self.architecture.inputs == 1:
            fits = given.count == 1 or self.normalisation.method == "local"
            own = replace(own, colour=False)
        else:
            roles = [(c.count, c.colour, c.background is None) for c in (own, given)]
            fits = roles[0] == roles[1]
        if not fits:
            raise InputError(
                f"The model was trained on {own}, and {name} is read as {given}. Give it such "
                "images and channels, or train a model on these."
            )
