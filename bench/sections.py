"""Outlines on the Nissl sets after training with masks, or each method at equal training time."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from datasets import SETS, command, hardware, verdict

import jaxcell
from jaxcell.nets import count_parameters
from jaxcell.nets.config import SECTIONS

# The outline F-score and the count error.
TARGETS = {"nissl-mouse": (0.92, 0.05), "nissl-rat": (0.77, 0.08)}
SHOWN = ("f1", "count_error", "outline_f1", "dice", "iou_f1")


def scores_of(name, folder, **options):
    size, diameter, distance, _ = SETS[name]
    with tempfile.TemporaryDirectory() as found:
        jaxcell.segment(folder, found, labels=found, voxel_size=size, diameter=diameter, **options)
        return jaxcell.evaluate(found, folder, distance, by_image=True).as_dict()


def show(title, scores):
    spread = f"by image {scores['mean']['outline_f1']:.3f} ± {scores['sd']['outline_f1']:.3f}"
    print(f"{title}: {', '.join(f'{n} {scores[n]:.3f}' for n in SHOWN)}; {spread}", flush=True)


def train(args, name, model, *options):
    options = *SETS[name].options, "--minutes", args.minutes, *options
    _, seconds = command("train", args.data / name / "train", "-o", args.models / model, *options)
    model = jaxcell.load_model(args.models / model)
    count, steps = count_parameters(model.variables), model.card.training["steps"]
    print(f"{model.path.name}: {count:,} parameters, {steps} steps in {seconds:.0f} s")
    return model


def outlines(args):
    for name, (f_score, count_error) in TARGETS.items():
        model, folder = train(args, name, name), args.data / name / "test"
        show("  trained", scores := scores_of(name, folder, model=model))
        print(f"  outline F-score {verdict(scores['outline_f1'], f_score)}", end="; ")
        print(f"count error {'met' if scores['count_error'] <= count_error else 'MISSED'}")
        show("  watershed", scores_of(name, folder, model=model, growth="watershed"))
        show("  components", scores_of(name, folder, model=model, centres="components"))


def contrast(args):
    """Outlines without a mask network, around the centres of the models that accuracy.py keeps."""
    for name, (target, _) in TARGETS.items():
        folder, f_scores = args.data / name / "test", []
        for model in sorted(args.models.glob(f"{name}-[0-9]*")):
            show(model.name, scores := scores_of(name, folder, model=model))
            f_scores.append(scores["outline_f1"])
        print(f"  mean {np.mean(f_scores):.3f}, {verdict(np.mean(f_scores), target)}")
        show("  bundled", scores_of(name, folder, dark=True))


def methods(args, name="nissl-mouse"):
    folder = args.data / name / "test"
    show("unsupervised", scores_of(name, folder, centres="min-max", dark=True))
    for arch in args.arch:
        model = train(args, name, arch, "--arch", arch, "--scratch", "--no-masks")
        show(f"  {arch}", scores_of(name, folder, model=model))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["outlines", "contrast", "methods"])
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("models", type=Path, help="where to keep the models")
    parser.add_argument("--arch", nargs="+", default=["compact", *SECTIONS])
    parser.add_argument("--minutes", type=float, default=3)
    arguments = parser.parse_args()
    print(hardware())
    {"outlines": outlines, "contrast": contrast, "methods": methods}[arguments.task](arguments)
