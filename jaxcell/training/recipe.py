"""The recipe of a training: a config, with the options that override it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxcell._core import InputError, Json, LengthsLike, PathLike
from jaxcell._core.geometry import parse_lengths
from jaxcell._core.settings import read_config
from jaxcell._core.types import ChannelsLike
from jaxcell.io import Reading
from jaxcell.nets import Module
from jaxcell.nets.config import CUSTOM
from jaxcell.nets.custom import import_and_build
from jaxcell.training.config import BUDGETS, TrainingConfig
from jaxcell.training.dataset import Labelled, Pairs, open_labelled

DEFAULT_MINUTES = 2.0


class Recipe(NamedTuple):
    """`own` is a user's Flax module."""

    config: TrainingConfig
    own: Module | None = None

    @property
    def name(self) -> str:
        return self.config.arch if self.own is None else type(self.own).__name__

    @property
    def identity(self) -> Json:
        """What a run that is continued has to share with its start."""
        changes = {k: v for k, v in self.config.changes.items() if k != "checkpoint_seconds"}
        return changes | {"name": self.name}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The keywords of `train` and `crossval`."""

    voxel_size: LengthsLike | None = None
    diameter: float | None = None
    stretch: float | None = None
    minutes: float | None = None
    steps: int | None = None
    seed: int | None = None
    fine_tune: bool | None = None
    config: PathLike | TrainingConfig | None = None
    dark: bool | None = None
    axes: str | None = None
    channel: ChannelsLike | None = None
    background_channel: int | None = None
    marker_origin: int | None = None
    checked: bool = False
    memory: str | int | None = None

    def recipe(self, arch: str | Module | None, masks: bool | None = None) -> Recipe:
        config, own = self.config or TrainingConfig(), None
        if not isinstance(config, TrainingConfig):
            config = read_config(TrainingConfig, Path(config))
        if isinstance(arch, str) and ":" in arch:
            own, arch = import_and_build(arch), CUSTOM
        elif arch is not None and not isinstance(arch, str):
            own, arch = arch, CUSTOM
        size = None if self.voxel_size is None else parse_lengths(self.voxel_size)
        given = {
            key: vars(self)[key]
            for key in ("diameter", "stretch", "minutes", "steps", "seed", "fine_tune")
        }
        config = config.with_options(arch=arch, voxel_size=size, masks=masks, **given)
        if config.arch == CUSTOM and own is None:
            raise InputError("Name a module of your own as `arch='package.module:Class'`.")
        if not any(getattr(config, key) for key in BUDGETS):
            config = config.with_options(minutes=DEFAULT_MINUTES)
        return Recipe(config, own)

    def dataset(self, pairs: Pairs, config: TrainingConfig, masks: bool | None) -> list[Labelled]:
        how = Reading.of(config.voxel_size, self.axes, self.channel, self.background_channel)
        return open_labelled(pairs, how, self.marker_origin, masks, self.checked)
