"""The recipe of a training: a config, with the options that override it."""

from pathlib import Path
from typing import Any, NamedTuple

from jaxcell.config import BUDGETS, OWN, TrainingConfig
from jaxcell.errors import InputError
from jaxcell.geometry import parse_lengths
from jaxcell.io.configs import read_config
from jaxcell.nets.own import import_and_build

DEFAULT_MINUTES = 2.0


class Recipe(NamedTuple):
    """`own` is a user's Flax module."""

    config: TrainingConfig
    own: Any = None

    @classmethod
    def of(
        cls, config: str | Path | TrainingConfig | None, arch: Any, voxel_size: Any, **options: Any
    ) -> "Recipe":
        if isinstance(config, str | Path):
            config = read_config(TrainingConfig, Path(config))
        own = None
        if isinstance(arch, str) and ":" in arch:
            own, arch = import_and_build(arch), OWN
        elif arch is not None and not isinstance(arch, str):
            own, arch = arch, OWN
        size = None if voxel_size is None else parse_lengths(voxel_size)
        config = (config or TrainingConfig()).with_options(arch=arch, voxel_size=size, **options)
        if config.arch == OWN and own is None:
            raise InputError("Name a module of your own as --arch package.module:Class.")
        if not any(getattr(config, key) for key in BUDGETS):
            config = config.with_options(minutes=DEFAULT_MINUTES)
        return cls(config, own)

    @property
    def name(self) -> str:
        return self.config.arch if self.own is None else type(self.own).__name__

    @property
    def identity(self) -> dict[str, Any]:
        """What a run that is continued has to share with its start."""
        changes = {k: v for k, v in self.config.changes.items() if k != "checkpoint_seconds"}
        return changes | {"name": self.name}
