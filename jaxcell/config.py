"""Settings, as frozen dataclasses that check themselves."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from jaxcell.errors import InputError
from jaxcell.geometry import Lengths, Shape, positive

ARCHITECTURES = ("compact", "unet")
MAX_SCALES = 16

Settings = TypeVar("Settings")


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
        _require(self.min_radius <= self.max_radius < math.inf, "max_radius", "min_radius or more")
        _require(self.ratio > 1, "ratio", "above 1")
        _require(0 <= self.overlap <= 0.95, "overlap", "from 0 to 0.95")
        _require(self.scales <= MAX_SCALES, "The number of scales", f"at most {MAX_SCALES}")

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
    """The network sees asinh((image - background) / unit); the unit is the larger of these."""

    times_noise: float = 16.0
    times_contrast: float = 0.5


@dataclass(frozen=True)
class NetworkConfig:
    """An architecture and its sizes. `unet` takes one width, and has no stride or blocks."""

    arch: str
    widths: Shape
    stride: Shape = ()
    blocks: Shape = ()

    def __post_init__(self) -> None:
        _require(self.arch in ARCHITECTURES, "arch", " or ".join(ARCHITECTURES))


@dataclass(frozen=True)
class TrainingConfig:
    """The recipe. `configs/default.toml` explains each key."""

    arch: str = "compact"
    fine_tune: bool = True
    batch_size: int = 4
    learning_rate: float = 0.01
    fine_tuning_rate: float = 0.0015
    weight_decay: float = 0.02
    target_sigma: float = 0.15
    augmentation: float = 1.0
    validation_share: float = 0.15
    tuning_steps: int = 50

    def __post_init__(self) -> None:
        _require(self.arch.lower() in ARCHITECTURES, "arch", " or ".join(ARCHITECTURES))
        _require(1 <= self.batch_size <= 4096, "batch_size", "from 1 to 4096")
        _require(0 < self.learning_rate <= 1, "learning_rate", "above 0 and at most 1")
        _require(0 < self.fine_tuning_rate <= 1, "fine_tuning_rate", "above 0 and at most 1")
        _require(0 <= self.weight_decay <= 1, "weight_decay", "from 0 to 1")
        _require(0.05 <= self.target_sigma <= 0.5, "target_sigma", "from 0.05 to 0.5")
        _require(0 <= self.augmentation <= 3, "augmentation", "from 0 to 3")
        _require(0 < self.validation_share <= 0.5, "validation_share", "above 0 and at most 0.5")
        _require(1 <= self.tuning_steps <= 10_000, "tuning_steps", "from 1 to 10000")


@dataclass(frozen=True)
class PretrainingConfig:
    """The recipe of a bundled model. `configs/bundled-3d.toml` explains each key."""

    cell: Lengths
    tolerance: Lengths
    shape: Shape
    images: int
    steps: int
    threshold: float
    architecture: NetworkConfig
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    seed: int = 0

    def __post_init__(self) -> None:
        ranks = {len(v) for v in (self.cell, self.tolerance, self.shape, self.architecture.stride)}
        _require(ranks in ({2}, {3}), "cell, tolerance, shape and stride", "all 2D or all 3D")
        _require(min(*self.cell, *self.tolerance, *self.shape) >= 1, "Each size", "1 or more")
        _require(self.images >= 10 and self.steps >= 1, "images and steps", "at least 10 and 1")


def _require(holds: bool, name: str, rule: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {rule}.")


def from_mapping(kind: type[Settings], values: Any, source: object) -> Settings:
    """Build a dataclass from parsed TOML or JSON, naming any key that is unknown or mistyped."""
    if not isinstance(values, Mapping):
        raise InputError(f"{source}: expected a table of settings, not {values!r}.")
    hints = typing.get_type_hints(kind)
    for key in values.keys() - hints.keys():
        nearest = difflib.get_close_matches(key.lower(), hints, n=1)
        cure = f"Did you mean {nearest[0]}?" if nearest else f"The keys are {', '.join(hints)}."
        raise InputError(f"{source}: unknown key {key!r}. {cure}")
    fields = {key: _convert(hints[key], value, key, source) for key, value in values.items()}
    try:
        return kind(**fields)
    except (InputError, TypeError) as error:
        raise InputError(f"{source}: {error}") from error


def _convert(kind: Any, value: Any, key: str, source: object) -> Any:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return from_mapping(kind, value, source)
    origin = typing.get_origin(kind) or kind
    if origin is tuple and isinstance(value, list):
        return tuple(_convert(typing.get_args(kind)[0], item, key, source) for item in value)
    if type(value) is origin or (origin is float and type(value) is int):
        return origin(value)
    raise InputError(f"{source}: {key} must be of type {origin.__name__}, not {value!r}.")
