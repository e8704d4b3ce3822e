"""Settings, as frozen dataclasses that check themselves."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from jaxcell.errors import InputError
from jaxcell.geometry import Grid, Lengths, Shape, positive

BCFIND = ("unet", "resunet", "se-unet", "eca-unet", "attention-unet", "mixture")
SECTIONS = ("multiscale-fcrn", "multiscale-cnn", "fcrn", "unet++", "classic-unet")
ARCHITECTURES = ("compact", *BCFIND, *SECTIONS)
# Stands for the architecture where it is a user's module.
OWN = "own"
MAX_PATCH_STEPS = 1 << 26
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
        _require(self.method in ("local", "global"), "method", "local or global")


@dataclass(frozen=True)
class NetworkConfig:
    """An architecture and those of the sizes that it has; docs/formats.md describes them."""

    arch: str
    widths: Shape
    stride: Shape = ()
    blocks: Shape = ()
    kernel: Shape = ()
    window: Shape = ()
    margin: Shape = ()
    experts: int = 0
    top_experts: int = 0
    module: str = ""
    fields: str = ""
    inputs: int = 1

    def __post_init__(self) -> None:
        _require(self.arch in (*ARCHITECTURES, OWN), "arch", _one_of(ARCHITECTURES))


@dataclass(frozen=True)
class Widths:
    """The filters in each architecture's first layer. `compact` has its own for 2D and 3D."""

    compact: int | None = None
    unet: int = 16
    resunet: int = 4
    se_unet: int = 16
    eca_unet: int = 16
    attention_unet: int = 16
    mixture: int = 4
    multiscale_fcrn: int = 8
    multiscale_cnn: int = 16
    fcrn: int = 16
    unet_plus_plus: int = 8
    classic_unet: int = 8


CHOICES = {
    "arch": ARCHITECTURES,
    "optimiser": ("muon", "adam", "sgd"),
    "keep": ("last", "best"),
    "precision": ("auto", "mixed", "full"),
    "augmentations": ("varied", "published"),
    "mask_arch": ARCHITECTURES,
    "centres": ("dog", "components"),
    "balance": ("load", "importance"),
}
# Each number lies from the first of its limits to the second.
LIMITS = {
    "batch_size": (1, 4096),
    "learning_rate": (1e-9, 1),
    "fine_tuning_rate": (1e-9, 1),
    "weight_decay": (0, 1),
    "target_sigma": (0.05, 0.5),
    "target_voxels": (0.5, 100),
    "target_disk": (0.5, 100),
    "mask_share": (0.01, 0.9),
    "mask_adam_rate": (1e-9, 1),
    "centre_weight": (0, 100),
    "augmentation": (0, 3),
    "validation_share": (0.001, 0.5),
    "validate_every": (1, 10**6),
    "tuning_steps": (1, 10_000),
    "restart_steps": (1, 10**9),
    "checkpoint_seconds": (0, 10**6),
    "experts": (2, 64),
    "balance_weight": (0, 100),
    "camera_offset": (0, 65535),
    "seed": (0, 2**32 - 1),
}
BUDGETS = ("minutes", "steps", "epochs")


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
    voxel_size: Lengths | float | None = None
    diameter: float | None = None
    minutes: float | None = None
    steps: int | None = None
    epochs: float | None = None
    seed: int = 0
    width: Widths | int = Widths()
    kernel: Shape = (3, 3, 3)
    binned: bool = True
    patch: Shape = ()
    target_voxels: float | None = None
    centre_weight: float = 4.0
    augmentations: str = "varied"
    optimiser: str = "muon"
    restart_steps: int | None = None
    keep: str = "last"
    validate_every: int = 100
    precision: str = "auto"
    checkpoint_seconds: float = 30.0
    experts: int = 5
    top_experts: int = 1
    balance: str = "load"
    balance_weight: float = 0.2
    target_disk: float | None = None
    centres: str = "dog"
    masks: bool | None = None
    mask_share: float = 0.25
    mask_arch: str = "compact"
    mask_adam_rate: float | None = None
    camera_offset: int | None = None

    def __post_init__(self) -> None:
        for key, choices in CHOICES.items():
            word = getattr(self, key).strip().lower().replace("_", "-")
            object.__setattr__(self, key, word)
            _require(word in choices or (key, word) == ("arch", OWN), key, _one_of(choices))
        for key, (low, high) in LIMITS.items():
            value = getattr(self, key)
            _require(value is None or low <= value <= high, key, f"from {low} to {high}")
        given = [key for key in BUDGETS if getattr(self, key) is not None]
        if len(given) > 1:
            raise InputError(f"Give {given[0]} or {given[1]}, not both.")
        for key in *given, *["diameter"] * (self.diameter is not None):
            positive(getattr(self, key), key)
        widths = [self.width_of(arch) for arch in ARCHITECTURES]
        _require(all(n is None or 1 <= n <= 128 for n in widths), "width", "from 1 to 128")
        is_odd = len(self.kernel) in (2, 3) and set(self.kernel) <= {3, 5, 7}
        _require(is_odd, "kernel", "two or three sizes, each 3, 5 or 7")
        fits = min(self.patch, default=4) >= 4 and math.prod(self.patch) <= MAX_PATCH_STEPS
        _require(fits, "patch", f"4 or more along each axis, and at most {MAX_PATCH_STEPS} in all")
        _require(1 <= self.top_experts <= self.experts, "top_experts", "from 1 to experts")

    def width_of(self, arch: str) -> int | None:
        if isinstance(self.width, int):
            return self.width
        return getattr(self.width, _as_key(arch), None)

    def sigma(self, grid: Grid) -> float:
        """The width of a target, in µm."""
        if self.target_voxels:
            return self.target_voxels * min(grid.voxel_size)
        return self.target_sigma * grid.diameter

    def with_options(self, **options: Any) -> "TrainingConfig":
        """Options that are not None override keys, and one kind of budget overrides all."""
        given = {key: value for key, value in options.items() if value is not None}
        budgets: dict[str, Any] = dict.fromkeys(BUDGETS) if given.keys() & set(BUDGETS) else {}
        return dataclasses.replace(self, **(budgets | given))

    @property
    def for_mask(self) -> "TrainingConfig":
        """The mask network's recipe, for steps of the centres' grid."""
        shared = ("seed", "batch_size", "precision", "validation_share", "width", "patch")
        recipe = TrainingConfig(
            self.mask_arch, centre_weight=0, binned=False, fine_tuning_rate=0.005
        )
        recipe = recipe.with_options(**{key: getattr(self, key) for key in shared})
        if self.mask_adam_rate:
            rates = dict.fromkeys(["learning_rate", "fine_tuning_rate"], self.mask_adam_rate)
            recipe = recipe.with_options(optimiser="adam", weight_decay=0, **rates)
        return recipe.with_options(
            steps=self.steps and math.ceil(self.mask_share * self.steps),
            epochs=self.epochs and self.mask_share * self.epochs,
        )

    @property
    def changes(self) -> dict[str, Any]:
        """The keys that differ from the defaults."""
        usual = dataclasses.asdict(TrainingConfig())
        return {k: value for k, value in dataclasses.asdict(self).items() if value != usual[k]}


@dataclass(frozen=True)
class RealSet:
    """Labelled images in `folder`, from which this `share` of the patches is drawn."""

    folder: str
    voxel_size: Lengths
    diameter: float
    share: float
    credit: str
    channel: int | None = None


@dataclass(frozen=True)
class PretrainingConfig:
    """The recipe of a bundled model. `configs/bundled-2d.toml` explains each key."""

    cell: Lengths
    tolerance: Lengths
    shape: Shape
    images: int
    steps: int
    threshold: float
    architecture: NetworkConfig
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    seed: int = 0
    dark: bool | None = None
    real: tuple[RealSet, ...] = ()

    def __post_init__(self) -> None:
        ranks = {len(v) for v in (self.cell, self.tolerance, self.shape, self.architecture.stride)}
        _require(ranks in ({2}, {3}), "cell, tolerance, shape and stride", "all 2D or all 3D")
        _require(min(*self.cell, *self.tolerance, *self.shape) >= 1, "Each size", "1 or more")
        _require(self.images >= 10 and self.steps >= 1, "images and steps", "at least 10 and 1")
        shares = [each.share for each in self.real]
        _require(min(shares, default=1) > 0 and sum(shares) < 1, "The shares", "under 1 in all")


def _require(holds: bool, name: str, rule: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {rule}.")


def _as_key(written: str) -> str:
    return written.lower().replace("-", "_").replace("++", "_plus_plus")


def _one_of(choices: tuple[str, ...]) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}"


def from_mapping(kind: type[Settings], values: Any, source: object) -> Settings:
    """Build a dataclass from parsed TOML or JSON, naming any key that is unknown or mistyped."""
    if not isinstance(values, Mapping):
        raise InputError(f"{source}: expected a table of settings, not {values!r}.")
    hints, fields = typing.get_type_hints(kind), {}
    for written, value in values.items():
        key = _as_key(written)
        if key not in hints:
            nearest = difflib.get_close_matches(key, hints, n=1, cutoff=0.5)
            cure = f"Did you mean {nearest[0]}?" if nearest else f"The keys are {', '.join(hints)}."
            raise InputError(f"{source}: unknown key {written!r}. {cure}")
        if key in fields:
            raise InputError(f"{source}: {key} is given twice. Keep one.")
        fields[key] = _convert(hints[key], value, key, source)
    try:
        return kind(**fields)
    except (InputError, TypeError) as error:
        raise InputError(f"{source}: {error}") from error


def _convert(hint: Any, value: Any, key: str, source: object) -> Any:
    names = []
    for kind in typing.get_args(hint) if isinstance(hint, types.UnionType) else [hint]:
        origin = typing.get_origin(kind) or kind
        is_table = dataclasses.is_dataclass(origin)
        if is_table and isinstance(value, Mapping):
            return from_mapping(kind, value, source)
        if origin is tuple and isinstance(value, list | tuple):
            return tuple(_convert(typing.get_args(kind)[0], item, key, source) for item in value)
        if type(value) is origin:
            return value
        if type(value) in (int, float) and origin in (int, float) and float(value).is_integer():
            return origin(value)
        if origin is not types.NoneType:
            names.append("table" if is_table else origin.__name__.replace("tuple", "list"))
    raise InputError(f"{source}: {key} must be of type {' or '.join(names)}, not {value!r}.")
