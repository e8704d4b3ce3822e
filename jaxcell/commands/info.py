"""`jaxcell info`."""

from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from jaxcell._core import PathLike, times
from jaxcell.io.formats import open_source
from jaxcell.io.places import name_of
from jaxcell.io.source import Source
from jaxcell.models import load_model
from jaxcell.models.storage import CARD
from jaxcell.nets import count_parameters

SEEING = {"local": "contrast with the tissue nearby", "global": "the levels of the whole image"}


def info(path: PathLike | None = None, *, series: int | None = None) -> dict[str, str]:
    """What jaxcell sees in an image or a model, and the device that it will run on."""
    facts = {}
    if path is not None:
        facts = (
            _model_facts(Path(path)) if Path(path, CARD).exists() else _image_facts(path, series)
        )
    device = jax.local_devices()[0]
    return facts | {
        "device": ": ".join(dict.fromkeys([device.platform, device.device_kind])),
        "versions": f"jaxcell {version('jaxcell')}, jax {jax.__version__}",
    }


def _image_facts(path: PathLike, series: int | None) -> dict[str, str]:
    source = open_source(path, 0, series)
    rank = len(source.shape)
    assumed = (
        f"not recorded; taken as {'zyx'[-rank:]}" if rank in (2, 3) else "unknown; give `axes`"
    )
    size = source.voxel_size
    return {
        "image": name_of(path),
        "shape": times(source.shape),
        "axes": source.axes or assumed,
        "channels": _channels(source),
        "type": source.dtype.name,
        "levels": str(source.levels),
        "chunks": times(source.chunks) if source.chunks else "none; any part can be read",
        "voxel size": f"{times(size)} µm" if size else "unknown; give `voxel_size`",
    }


def _channels(source: Source) -> str:
    sizes = source.sizes
    return "RGB" if sizes.get("c", 1) == 1 and sizes.get("s", 1) >= 3 else str(sizes.get("c", 1))


def _model_facts(path: Path) -> dict[str, str]:
    model = load_model(path)
    card, scores = model.card, model.card.validation
    parameters = count_parameters(model.variables)
    arch = card.architecture.module or card.architecture.arch
    suits = {
        "voxel size": f"{times(np.broadcast_to(trained, card.grid.ndim))} µm"
        if (trained := card.trained_voxel_size)
        else f"any; it works on {times(card.voxel_size)} µm",
        "diameter": f"{card.diameter:g} µm",
        "cells": ("dark on light" if card.dark else "bright on dark"),
        **({"stretch along z": f"{card.stretch:g}"} if card.stretch != 1 else {}),
    }
    return {
        "model": str(path),
        "architecture": f"{arch}, {card.grid.ndim}D, {parameters:,} parameters",
        **({"cells": "of any size"} if card.is_general else suits),
        "sees": f"{card.channels}, by {SEEING[card.normalisation.method]}",
        **({"real images": ", ".join(real)} if (real := card.training.get("real")) else {}),
        "training": "{steps} steps from {start}, seed {seed}".format(**card.training),
        "outlines": f"from a {card.mask.arch} mask network" if card.mask else "from contrast",
        "threshold": f"{card.active_detector.threshold:.3g}"
        + (", for components" if card.components else ""),
        "validation": f"F1 {scores['f1']:.3f} on {scores['tp'] + scores['fn']} cells",
    }
