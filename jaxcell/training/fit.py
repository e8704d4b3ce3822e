"""The training loop."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcell._core import Box, InputError, Progress, log
from jaxcell.models import Card, Model
from jaxcell.nets import Variables
from jaxcell.training.checkpoints import Checkpoints, Position
from jaxcell.training.config import TrainingConfig
from jaxcell.training.design import patch_shape
from jaxcell.training.distilling import taught
from jaxcell.training.examples import Store
from jaxcell.training.labelled import LabelledImage
from jaxcell.training.optimisers import scheduled
from jaxcell.training.patches import Batch, PatchSampler
from jaxcell.training.trainer import Trainer, trainer_for
from jaxcell.training.workers import batches_from, worker_count

# A time budget gives at least this many steps, or else this long: a shorter run learns nothing.
MIN_STEPS, MIN_SECONDS = 200, 20.0
VALIDATION_PATCHES, GATE_SAMPLES = 32, 96
# Early on, the curve also has a row for every few steps.
EARLY_STEPS, EARLY_ROWS = 1000, 100
LOSS_COLUMNS = ("step", "loss", "validation_loss", "learning_rate")


@dataclass(frozen=True)
class FitOptions:
    """What a run may use. `stream_from` is a folder, and `teacher` a model to learn from."""

    deadline: float = math.inf
    checkpoints: Checkpoints | None = None
    stream_from: Path | None = None
    teacher: Model | None = None


class Fitted(NamedTuple):
    """`curve` has the `LOSS_COLUMNS`; `samples` are plain patches, to show a mixture's gate."""

    model: Model
    curve: list[list[Any]]
    samples: list[Batch]


def fit_model(
    card: Card,
    images: Sequence[LabelledImage],
    held_out: Mapping[str, Box],
    config: TrainingConfig,
    options: FitOptions,
    start: Variables | None = None,
) -> Fitted:
    """Train the card's network on all but `held_out`, from the variables `start` if any."""
    network, grid, inputs = card.network, card.grid, card.architecture.inputs
    shape = card.architecture.window or patch_shape(config, grid, network.multiple)
    with Store(config, options.stream_from, card.normalisation) as store:
        examples, parts, progress = [], [], Progress("Reading")
        for number, image in enumerate(images, 1):
            box = held_out.get(image.name)
            if box != Box.whole(image.volume.shape):
                examples.append(store.example(image, box))
            if box:
                parts.append(store.example(*image.around(box, (1,) * grid.ndim), inside=True))
            progress.update(number / len(images), image.name)
        if not any(len(example.points) for example in examples):
            raise InputError(
                "There are too few points to set some aside for validation. Mark more."
            )
        patches = partial(
            PatchSampler, shape=shape, config=config, inputs=inputs, stride=card.architecture.stride
        )
        sampler, plain = patches(examples), patches(parts, plain=True)
        validation = [plain.batch(i) for i in range(-(-VALIDATION_PATCHES // config.batch_size))]
        steps = math.ceil(config.epochs * sampler.epoch) if config.epochs else config.steps
        run = _Run(trainer_for(network, config, inputs), config, validation, options, steps, start)
        variables = run.finish(sampler)
        samples = []
        if card.architecture.experts:
            plain = patches(examples + parts, plain=True)
            samples = [plain.batch(i) for i in range(GATE_SAMPLES // config.batch_size + 1)]
    history = {
        "seed": config.seed,
        "steps": run.at.step,
        "kept_step": run.at.best_step if config.keep == "best" else run.at.step,
        "start": "scratch" if start is None else "bundled",
        "config": asdict(config),
        "images": {image.name: image.fingerprint for image in images},
        "held_out": {name: (box.start, box.stop) for name, box in held_out.items()},
    }
    return Fitted(Model(replace(card, training=history), variables), run.at.curve, samples)


class _Run:
    def __init__(
        self,
        trainer: Trainer,
        config: TrainingConfig,
        validation: list[Batch],
        options: FitOptions,
        steps: int | None,
        start: Variables | None,
    ) -> None:
        self.trainer, self.config = trainer, config
        self.rate = config.learning_rate if start is None else config.fine_tuning_rate
        self.validation, self.options = validation, options
        self.at, self.last_loss = Position(steps=steps), math.nan
        self.awaited: jax.Array | None = None
        self.state = trainer.first_state(config.seed, start)
        self.best = jax.device_get(self.state[0]) if self.config.keep == "best" else None
        if options.checkpoints and (saved := options.checkpoints.restore((self.state, self.best))):
            self.at, (state, self.best) = saved
            self.state = jax.device_put(state, trainer.everywhere)
            log.info("Continuing from step %d", self.at.step)
        if trainer.devices > 1:
            log.info("Sharing each batch between %d devices", trainer.devices)

    def finish(self, sampler: PatchSampler) -> Any:
        """The variables to keep."""
        with closing(batches_from(sampler, self.at.step, worker_count())) as batches:
            self._take_steps(batches)
        return jax.device_get(self.state[0]) if self.best is None else self.best

    def _take_steps(self, batches: Iterator[Batch]) -> None:
        at, checkpoints, progress = self.at, self.options.checkpoints, Progress("Training")
        teacher, began, started = self.options.teacher, None, time.monotonic()
        while at.steps is None or at.step < at.steps:
            batch = taught(next(batches), teacher) if teacher else next(batches)
            rate = self.rate * scheduled(at.step, at.steps, self.config.restart_steps)
            when = np.array([self.config.seed, at.step], np.uint32)
            self.state, loss = self.trainer.take_step(self.state, batch, when, rate)
            self._await_loss()  # of the step before, so that the device never waits
            self.awaited = loss
            at.step += 1
            self._note(rate)
            now = time.monotonic()
            if began is None:  # compiling is over
                began = progress.start = now - at.used
                # A network that is slow to compile here is so in tuning too.
                left = self.options.deadline - now - 0.25 * (now - started)
                at.allowed = at.allowed or max(left, 1e-9)
            at.used = now - began
            progress.update(self._settle_length(), f"step {at.step}, loss {self.last_loss:.4f}")
            if checkpoints and (
                checkpoints.is_due or (checkpoints.to_the_end and at.step == at.steps)
            ):
                self._await_loss()
                checkpoints.save(at, (self.state, self.best))
        self._await_loss()

    def _await_loss(self) -> None:
        if self.awaited is None:
            return
        self.last_loss, self.awaited = float(self.awaited), None
        self.at.losses.append(self.last_loss)
        if not math.isfinite(self.last_loss):
            raise InputError(
                f"Training diverged at step {self.at.step}. Lower learning_rate in the config."
            )

    def _settle_length(self) -> float:
        """Fix a timed run's steps when it is half over. Gives the share that is done."""
        at = self.at
        if at.steps is None:
            least = max(at.step / MIN_STEPS, at.used / MIN_SECONDS)
            done = min(at.used / (at.allowed or math.inf), least)
            if done < 0.5:
                return done
            at.steps = 2 * at.step
        return at.step / at.steps

    def _note(self, rate: float) -> None:
        """Extend the curve, and keep the weights if they are the best so far."""
        at, validation_loss = self.at, None
        is_due = at.step % self.config.validate_every == 0 or at.step == at.steps
        # At the first step, so that its compiling does not count as training.
        if is_due or at.step == 1:
            batches = self.validation
            losses = [self.trainer.validation_loss(self.state[0], batch) for batch in batches]
            validation_loss = float(np.mean(jax.device_get(losses)))
            if at.best_loss is None or validation_loss < at.best_loss:
                at.best_step, at.best_loss = at.step, validation_loss
                if self.best is not None:
                    self.best = jax.tree.map(np.array, self.state[0])
        elif at.step > EARLY_STEPS or at.step % (EARLY_STEPS // EARLY_ROWS):
            return
        self._await_loss()
        at.curve.append([at.step, float(np.mean(at.losses)), validation_loss, rate])
        at.losses = []
