"""The recipes of training and pretraining, as frozen dataclasses that check themselves."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from jaxcell._core import Grid, InputError, Json, Lengths, Shape, one_of, positive, require
from jaxcell._core.settings import as_key
from jaxcell.models.detector import MAX_STRETCH
from jaxcell.nets import NetworkConfig
from jaxcell.nets.config import ARCHITECTURES, CUSTOM

MAX_PATCH_BINS = 1 << 26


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
    "stretch": (1, MAX_STRETCH),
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
    stretch: float | None = None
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
            word = getattr(self, key).replace("_", "-")
            if (key, word) != ("arch", CUSTOM):
                object.__setattr__(self, key, one_of(word, choices, key))
        for key, (low, high) in LIMITS.items():
            value = getattr(self, key)
            require(value is None or low <= value <= high, key, f"from {low} to {high}")
        given = [key for key in BUDGETS if getattr(self, key) is not None]
        if len(given) > 1:
            raise InputError(f"Give {given[0]} or {given[1]}, not both.")
        for key in *given, *(["diameter"] if self.diameter is not None else []):
            positive(getattr(self, key), key)
        widths = [self.width_of(arch) for arch in ARCHITECTURES]
        require(all(n is None or 1 <= n <= 128 for n in widths), "width", "from 1 to 128")
        is_odd = len(self.kernel) in (2, 3) and set(self.kernel) <= {3, 5, 7}
        require(is_odd, "kernel", "two or three sizes, each 3, 5 or 7")
        fits = min(self.patch, default=4) >= 4 and math.prod(self.patch) <= MAX_PATCH_BINS
        require(fits, "patch", f"4 or more along each axis, and at most {MAX_PATCH_BINS} in all")
        require(1 <= self.top_experts <= self.experts, "top_experts", "from 1 to experts")

    def width_of(self, arch: str) -> int | None:
        if isinstance(self.width, int):
            return self.width
        return getattr(self.width, as_key(arch), None)

    def sigma(self, grid: Grid) -> float:
        """The width of a target, in µm."""
        if self.target_voxels:
            return self.target_voxels * min(grid.voxel_size)
        return self.target_sigma * grid.diameter

    def with_options(self, **options: Any) -> "TrainingConfig":
        """Options that are not None override keys, and one kind of budget overrides all."""
        given = {key: value for key, value in options.items() if value is not None}
        budgets: Json = dict.fromkeys(BUDGETS) if given.keys() & set(BUDGETS) else {}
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
    def changes(self) -> Json:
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
    distilled: bool = False
    real: tuple[RealSet, ...] = ()

    def __post_init__(self) -> None:
        ranks = {len(v) for v in (self.cell, self.tolerance, self.shape, self.architecture.stride)}
        require(ranks in ({2}, {3}), "cell, tolerance, shape and stride", "all 2D or all 3D")
        require(min(*self.cell, *self.tolerance, *self.shape) >= 1, "Each size", "1 or more")
        require(self.images >= 10 and self.steps >= 1, "images and steps", "at least 10 and 1")
        shares = [each.share for each in self.real]
        require(min(shares, default=1) > 0 and sum(shares) < 1, "The shares", "under 1 in all")
