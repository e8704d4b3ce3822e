"""Where a training starts: the grid, the polarity, and the bundled weights if they suit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcell._core import Box, Lengths
from jaxcell.detection.guesses import a_few, choose_stretch, guess_diameter
from jaxcell.io import Volume
from jaxcell.io.views import unstretched
from jaxcell.models import Card, CellSettings, Frame, Model, Normalisation, bundled_model, suited
from jaxcell.nets.catalogue import with_inputs
from jaxcell.training.dataset import Labelled
from jaxcell.training.design import design_network
from jaxcell.training.recipe import Recipe
from jaxcell.training.tuning import new_card

# By rank. Cells so small that the bundled model would multiply the voxels by more start afresh.
MAX_GROWTH_TO_FINE_TUNE = {2: 9.0, 3: 4.0}


def starting_point(
    dataset: Sequence[Labelled], recipe: Recipe, dark: bool | None, normalisation: Normalisation
) -> tuple[Card, Model | None]:
    """The card to train, and the bundled model if that is to be fine-tuned."""
    config, own = recipe
    volumes = [item.volume for item in dataset]
    ndim, by_size = volumes[0].ndim, sorted(volumes, key=lambda v: np.prod(v.known_voxel_size))
    diameter, dark, stretch = _settled(
        dataset, CellSettings(config.diameter, dark, stretch=config.stretch)
    )
    typical = unstretched(by_size[(len(volumes) - 1) // 2], stretch)
    channels = volumes[0].channels
    grid, architecture = design_network(
        config, typical.known_voxel_size, diameter, own, channels.count
    )
    offset = config.camera_offset
    normalisation = replace(
        normalisation, offset=camera_offset(volumes, diameter) if offset is None else offset
    )
    seeing: Any = {"channels": channels, "normalisation": normalisation, "stretch": stretch}
    card = replace(new_card(architecture, grid, dark, own), **seeing)
    is_usual = config.arch == "compact" and config.binned and not config.width_of("compact")
    if config.fine_tune and is_usual:
        bundled = bundled_for(card, typical.known_voxel_size)
        frame = Frame.for_cells(typical, bundled.card, diameter)
        if frame.factors.prod() >= 1 / MAX_GROWTH_TO_FINE_TUNE[ndim]:
            return replace(new_card(bundled.card.architecture, frame.grid, dark), **seeing), bundled
    return card, None


def bundled_for(card: Card, voxel_size: Lengths) -> Model:
    """The bundled model that suits the card's cells, with its number of inputs."""
    model = bundled_model(card.grid.ndim)
    if card.normalisation.method == "local":
        model = suited(model, voxel_size, card.diameter, card.dark)
    architecture = replace(model.card.architecture, inputs=card.architecture.inputs)
    variables = with_inputs(model.variables, architecture.inputs)
    return Model(replace(model.card, architecture=architecture), variables)


def _settled(dataset: Sequence[Labelled], cells: CellSettings) -> tuple[float, bool, float]:
    """The diameter, polarity and stretch: as they were given, or else as the images show them."""
    volumes = [item.volume for item in dataset]
    general = bundled_model(volumes[0].ndim)
    diameter = cells.diameter or guess_diameter(volumes, general, cells.dark)
    dark = cells_are_dark(dataset, diameter) if cells.dark is None else cells.dark
    frames = (Frame.for_cells(volume, None, diameter) for volume in a_few(volumes))
    return diameter, dark, choose_stretch(frames, general, replace(cells, dark=dark)) or 1.0


def camera_offset(volumes: Sequence[Volume], diameter: float) -> int:
    """One for the study, so that all its animals are seen alike. Only a dark image shows it."""
    samples = (Frame.for_cells(volume, None, diameter).sample for volume in a_few(volumes))
    return max(int(sample.camera().offset) for sample in samples)


def cells_are_dark(dataset: Sequence[Labelled], diameter: float) -> bool:
    """Whether some hundred of the points are, on the whole, darker than their surroundings."""
    marked = [(item.volume.grey, point) for item in dataset for point in item.points]

    def mean(volume: Volume, point: np.ndarray, reach: float) -> float:
        voxel = np.minimum(np.rint(point), np.subtract(volume.shape, 1))
        box = Box.of(voxel, voxel + 1).grown(np.rint(reach / np.array(volume.known_voxel_size)))
        return float(volume.read(box.clipped(volume.shape)).mean())

    few = marked[:: -(-len(marked) // 100)]
    return sum(mean(*mark, 0.4 * diameter) - mean(*mark, 1.5 * diameter) for mark in few) < 0


def for_these_cells(general: Model, dataset: Sequence[Labelled], cells: CellSettings) -> Model:
    volumes = [item.volume for item in dataset]
    diameter, dark, stretch = _settled(dataset, cells)
    general = suited(general, unstretched(volumes[0], stretch).known_voxel_size, diameter, dark)
    card = replace(
        general.card.on(general.card.grid.for_diameter(diameter)),
        dark=dark,
        stretch=stretch,
        normalisation=replace(general.card.normalisation, offset=camera_offset(volumes, diameter)),
        channels=volumes[0].channels,
        training=general.card.training | {"tuned": [item.name for item in dataset]},
    )
    return Model(card, general.variables)
