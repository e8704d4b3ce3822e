"""Tune the blob detector for F1 and a true count on validation data, with hyperopt's TPE."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy import ndimage

from jaxcell._core import Box, Grid, Json, Progress, log
from jaxcell._core.settings import from_mapping
from jaxcell.blockwise import Budget, Threads
from jaxcell.blockwise.machines import Machine
from jaxcell.detection.scan import Scan
from jaxcell.detection.workload import detection_workload
from jaxcell.metrics import Scores
from jaxcell.metrics.matching import candidate_pairs, most_pairs, usual_distance
from jaxcell.models import Card, Detector, DetectorConfig, Model, Normalisation
from jaxcell.models.detector import Candidates
from jaxcell.models.frame import TOLERANCE
from jaxcell.nets import Module, NetworkConfig
from jaxcell.peaks import prune_overlaps
from jaxcell.training.config import TrainingConfig
from jaxcell.training.labelled import LabelledImage

THRESHOLDS = np.geomspace(0.03, 1.2, 48)
COMPONENT_THRESHOLDS = np.linspace(0.05, 0.8, 16)
# In cell radii. A wider Gaussian would widen the halo of every block.
WIDEST_GAUSSIAN = 1.1
MIN_TRIALS = 8
RANGES = {"finest": (0.15, 0.8), "span": (0, 1), "scales": (0.51, 2.49), "overlap": (0.25, 0.9)}
# What suits most data. The threshold is a share of the score of a perfectly drawn target.
START = {"finest": 0.62, "span": 0.7, "scales": 1, "overlap": 0.65}
USUAL_THRESHOLD = 0.44
# The F1 that is given up for a true count, times the square of its error: 0.015 for a tenth.
COUNT_WEIGHT = 1.5
# Over the true one. The cells that a model has learned from score a little higher than others.
USUAL_TRAINING_COUNTS = 1.0, 1.1
# With fewer, chance alone moves F1 by 0.1 and the count by 15%.
FEW_CELLS = 50


def detector_at(diameter: float, trial: Json = START) -> DetectorConfig:
    """A point of the search space. `span` places the widest Gaussian, from narrow to the limit."""
    finest, scales = trial["finest"], round(trial["scales"])
    ratio = (1.3 * (WIDEST_GAUSSIAN / finest / 1.3) ** trial["span"]) ** (1 / scales)
    smallest = finest * diameter / 2
    largest = smallest * ratio ** (scales - 1)
    return DetectorConfig(smallest, largest, ratio, trial["overlap"], float(THRESHOLDS[0]))


def new_card(
    architecture: NetworkConfig, grid: Grid, dark: bool, own: Module | None = None
) -> Card:
    """The card of a model that is neither trained nor tuned yet."""
    return Card(
        architecture,
        **asdict(grid),
        tolerance=(TOLERANCE,) * grid.ndim,
        dark=dark,
        normalisation=Normalisation(),
        detector=detector_at(grid.diameter),
        validation={},
        training={},
        own=own,
    )


class _Region:
    """A labelled box with its maps, which are drawn once for all trials."""

    def __init__(self, model: Model, image: LabelledImage, box: Box, max_distance: float) -> None:
        widest = detector_at(image.grid.diameter, START | {"span": 1.001, "scales": 2})
        centres = "components" if model.card.components else "dog"
        settings = image.dark, model.card.components or widest, centres
        multiple = detection_workload(Detector(model, image.frame, *settings)).multiple
        self.image, self.box = image.around(box, multiple)
        self.grid, self.max_distance = image.grid, max_distance
        work = detection_workload(detector := Detector(model, self.image.frame, *settings))
        layout = work.layout(work.most_bins(Machine.here(Budget.of()), Threads(1, 1)))
        self.scan = scan = Scan(detector, image.levels, layout)
        self.maps = [(block, scan.draw(block, scan.read(block))) for block in layout]

    def counts(self, detector: DetectorConfig) -> np.ndarray:
        """(tp, fp, fn) at each threshold. A pair may cross the box's face."""
        parts = (self.scan.peaks(block, maps, detector)[0] for block, maps in self.maps)
        found = Candidates(*map(np.concatenate, zip(*parts, strict=True)))
        blobs = found.positions * self.grid.spacing, found.radius, found.score
        found = found.select(np.asarray(prune_overlaps(*blobs, detector.overlap)))
        found = found.select(np.argsort(-found.score))
        positions = self.grid.to_voxels(found.positions)
        positions = np.clip(positions, 0, np.subtract(self.image.volume.shape, 1))
        points, size = self.image.points, self.grid.voxel_size
        graph = candidate_pairs(positions * size, points * size, self.max_distance)
        found_inside = self.box.contains(positions) & self.image.is_known(positions)
        true_inside = self.box.contains(points)
        kept, row = np.unique(np.searchsorted(-found.score, -THRESHOLDS), return_inverse=True)
        counts = []
        for count in kept:
            partner = most_pairs(graph[:count])
            tp = true_inside[partner[partner >= 0]].sum()
            counts.append((tp, found_inside[:count][partner < 0].sum(), true_inside.sum() - tp))
        return np.array(counts)[row]


def tune_detector(
    model: Model,
    validation: Sequence[tuple[LabelledImage, Box]],
    trials: int,
    seed: int,
    max_distance: float | None = None,
    deadline: float = math.inf,
    threshold: float | None = None,
    trained_on: Sequence[LabelledImage] = (),
) -> Model:
    """The model with its best detector and that detector's validation scores.

    TPE searches radii, ratio and overlap. The threshold needs no search: each trial scores all.
    A setting far from the usual one has to win by more than a few labels could by chance.
    A `threshold` that is given is kept, and scored as the nearest of those tried. Any other has
    also to give about the right count in the images that the model was `trained_on`.
    """
    from hyperopt import fmin, hp, tpe
    from hyperopt.fmin import generate_trials_to_calculate

    diameter = model.card.diameter
    max_distance = max_distance or usual_distance(diameter, model.card.voxel_size)
    recipe = from_mapping(TrainingConfig, model.card.training["config"], "The model's card")
    sigma = recipe.sigma(model.card.grid)
    by_dog = model.with_centres("dog")
    regions = [_Region(by_dog, image, box, max_distance) for image, box in validation]
    results: list[tuple[np.ndarray, DetectorConfig, list[Scores]]] = []
    progress = Progress("Tuning")

    def loss(trial: Json) -> float:
        detector = detector_at(diameter, trial)
        counts = np.sum([region.counts(detector) for region in regions], axis=0)
        scores = [Scores(*row) for row in counts.tolist()]
        labels = max(scores[0].tp + scores[0].fn, 1)
        merit = _merit(scores, 2) - _unusualness(trial, model.card, sigma) / math.sqrt(labels)
        results.append((merit, detector, scores))
        progress.update(len(results) / trials, f"trial {len(results)}")
        return -merit.max()

    def is_over(*_: Any) -> tuple[bool, list[Any]]:
        late = len(results) >= MIN_TRIALS and time.monotonic() > deadline
        return late or len(results) >= trials, []

    fmin(
        loss,
        {name: hp.uniform(name, *limits) for name, limits in RANGES.items()},
        tpe.suggest,
        max_evals=trials,
        trials=generate_trials_to_calculate([START]),
        rstate=np.random.default_rng(seed),
        early_stop_fn=is_over,
        verbose=False,
    )
    merit, detector, scores = max(results, key=lambda result: result[0].max())
    whole = [_Region(by_dog, i, Box.whole(i.volume.shape), max_distance) for i in trained_on]
    merit = merit - COUNT_WEIGHT * _miscount(whole, detector) ** 2
    best = int(np.argmax(merit if threshold is None else -np.abs(THRESHOLDS - threshold)))
    detector = replace(detector, threshold=threshold or float(THRESHOLDS[best]))
    summary = scores[best].as_dict() | {"max_distance": max_distance, "trials": len(results)}
    model = replace(model, card=replace(model.card, detector=detector, validation=summary))
    if model.card.components:
        regions = [_Region(model, image, box, max_distance) for image, box in validation]
        return _tune_components(model, model.card.components, regions)
    return model


def _merit(scores: Sequence[Scores], smoothing: float) -> np.ndarray:
    """Of each of a run of thresholds: its F1, less the bias of its count."""
    bias = [math.log((s.tp + s.fp + 1) / (s.tp + s.fn + 1)) for s in scores]
    f1, error = ndimage.gaussian_filter1d([[s.f1 for s in scores], bias], smoothing)
    return f1 - COUNT_WEIGHT * error**2


def _miscount(trained_on: Sequence[_Region], detector: DetectorConfig) -> np.ndarray:
    """For each threshold, the log of how far the count in training images is past the usual."""
    if not trained_on:
        return np.zeros(len(THRESHOLDS))
    tp, fp, fn = np.sum([region.counts(detector) for region in trained_on], axis=0).T
    bias = np.log((tp + fp + 1) / (tp + fn + 1))
    return bias - np.clip(bias, *np.log(USUAL_TRAINING_COUNTS))


def _tune_components(model: Model, settings: DetectorConfig, regions: Sequence[_Region]) -> Model:
    """Each threshold makes other components, and so is a trial of its own."""
    trials = [replace(settings, threshold=float(t)) for t in COMPONENT_THRESHOLDS]
    scores = [sum((Scores(*r.counts(t)[0].tolist()) for r in regions), Scores()) for t in trials]
    best = int(np.argmax(_merit(scores, 1)))
    summary = model.card.validation | scores[best].as_dict()
    return replace(model, card=replace(model.card, components=trials[best], validation=summary))


def _unusualness(trial: Json, card: Card, sigma: float) -> np.ndarray:
    """For each threshold, the F1 that a trial forfeits, times the root of the number of labels."""
    detector, ndim = detector_at(card.diameter, trial), card.grid.ndim
    heights = (1 + np.square(detector.radii) / ndim / sigma**2) ** (-ndim / 2)
    usual = USUAL_THRESHOLD * np.max(-np.diff(heights)) / detector.gain(ndim)
    away = [(trial[name] - START[name]) / (high - low) for name, (low, high) in RANGES.items()]
    return 0.5 * np.log(THRESHOLDS / usual) ** 2 + 0.5 * float(np.linalg.norm(away))


def log_validation(model: Model) -> None:
    scores = model.card.validation
    cells, found = scores["tp"] + scores["fn"], scores["tp"] + scores["fp"]
    log.info(
        "Validation F1 %.3f on %d cells, within %g µm; %d are counted there (%+.0f%%)",
        *(scores["f1"], cells, scores["max_distance"], found, 100 * (found / max(cells, 1) - 1)),
    )
    if cells < FEW_CELLS:
        log.warning(
            "%d cells are too few to judge a model by: those figures may be far off. "
            "Validation means something from about %d.",
            *(cells, FEW_CELLS),
        )
