"""Time jaxcell on an accelerator, and compare its cells and outlines with the CPU's.

The peer needs PyTorch and CuPy in this Python. The largest volume takes 32 GB of host memory.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import brain
import numpy as np
from datasets import SETS, first_image, processor, run, verdict
from scipy.spatial import KDTree

import jaxcell

# Shapes, and the Gvoxels a second that are aimed at.
VOLUMES = {
    brain.NAME: ((1400, 3800, 3040), 8),
    "embryo": ((1260, 2520, 2520), 2),
    "nuclei-lightsheet": ((1260, 2520, 2520), 2),
}
OVER_THE_PEER, TRAINING_OVER_THE_CPU, AGREEMENT = 10, 10, 0.999
COMPARED = [brain.NAME, "embryo", "nuclei-lightsheet", "dsb2018-fluo"]


def geometry(name):
    return {"voxel_size": SETS[name].voxel_size, "diameter": SETS[name].diameter}


def volume_of(name, data, shape):
    """The whole brain for its set, and else a mirrored stack."""
    volume, image = np.empty(shape, "u2"), first_image(data / name / "train")
    z = np.pad(np.arange(len(image)), (0, shape[0]), "symmetric")
    more = [(0, max(n, 0)) for n in np.subtract(shape[1:], image.shape[1:])]

    def mirrored(i):
        return np.pad(image[z[i]], more, "symmetric")[: shape[1], : shape[2]]

    plane = brain.drawing(data, shape) if name == brain.NAME else mirrored
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda i: np.copyto(volume[i], plane(i)), range(shape[0])))
    return volume


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def peer_rate(name, volume):
    with tempfile.TemporaryDirectory() as folder:
        np.save(part := Path(folder, "part.npy"), volume[:128, :512, :512])
        sizes = "--voxel-size", *SETS[name].voxel_size, "--diameter", SETS[name].diameter
        output, _ = run(sys.executable, Path(__file__).with_stem("peers"), "unet_gpu", part, *sizes)
    return float(output.split()[-1]) / 1000


def speed(args):
    for name in args.sets:
        shape, target = VOLUMES[name]
        volume = volume_of(name, args.data, tuple(n // args.shrink for n in shape))
        calls = [timed(partial(jaxcell.detect, volume, **geometry(name))) for _ in range(4)]
        seconds = np.median([each for each, _ in calls[1:]])
        rate = volume.size / seconds / 1e9
        print(
            f"{name}: {volume.size / 1e9:.3g} Gvoxels, {len(calls[0][1])} cells, first call "
            f"{calls[0][0]:.1f} s, then {seconds:.2f} s, {rate:.2f} Gvoxel/s, "
            + verdict(rate, target)
        )
        if args.peer:
            ratio = rate / (theirs := peer_rate(name, volume))
            print(
                f"  the peer {theirs:.3f} Gvoxel/s: {ratio:.1f}×, {verdict(ratio, OVER_THE_PEER)}"
            )


def on_the_cpu(args, task, folder):
    """This script's `task`, in a process that sees no accelerator."""
    words = sys.executable, __file__, args.data, task, "--into", folder, "--shrink", args.shrink
    return run("env", "JAX_PLATFORMS=cpu", *words)[0]


def find(args):
    """Cells and outlines, saved for `agreement`."""
    for name in COMPARED:
        image = first_image(args.data / name / "train")
        if name == brain.NAME:
            image = volume_of(name, args.data, (128, 512, 512))
        cells = jaxcell.segment(image, **geometry(name))
        np.savez(args.into / name, positions=cells.positions_um, inside=cells.labels > 0)


def agreement(args):
    with (
        tempfile.TemporaryDirectory() as ours,
        tempfile.TemporaryDirectory() as theirs,
        ThreadPoolExecutor(1) as other,
    ):
        cpu = other.submit(on_the_cpu, args, "find", theirs)
        find(argparse.Namespace(**vars(args) | {"into": Path(ours)}))
        cpu.result()
        for name in COMPARED:
            a, b = (np.load(Path(folder, f"{name}.npz")) for folder in (ours, theirs))
            same = (KDTree(b["positions"]).query(a["positions"])[0] < 0.1).sum()
            counts = len(a["positions"]), len(b["positions"])
            dice = 2 * (a["inside"] & b["inside"]).sum() / (a["inside"].sum() + b["inside"].sum())
            print(
                f"{name}: {counts[0]} cells, and {counts[1]} on the CPU; {same} within 0.1 µm, "
                f"{verdict(same / max(counts), AGREEMENT)}; outlines' Dice {dice:.4f}"
            )


def steps(args):
    """Steps a second of the default recipe, between two marks in the middle of a run."""
    from jaxcell.training.fit import _Run

    marks, note = [], _Run._note
    _Run._note = lambda *given: marks.append(time.perf_counter()) or note(*given)
    name, config = "nuclei-lightsheet", jaxcell.TrainingConfig(tuning_steps=1)
    count = 500 if os.environ.get("JAX_PLATFORMS") == "cpu" else 3000
    jaxcell.train(
        args.data / name / "train", **geometry(name), steps=count // args.shrink, config=config
    )
    print(rate := (len(marks) - 101) / (marks[-1] - marks[100]))
    return rate


def training(args):
    ours, every = steps(args), float(on_the_cpu(args, "steps", "."))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    two = float(on_the_cpu(args, "steps", "."))
    os.sched_setaffinity(0, cores)
    print(
        f"{ours:.0f} steps a second; {every:.0f} on {len(cores)} cores, and {two:.0f} on two: "
        f"{ours / every:.1f}× and {ours / two:.1f}×, {verdict(ours / two, TRAINING_OVER_THE_CPU)}"
    )


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (speed, agreement, training, find, steps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the sets' folder")
    parser.add_argument("tasks", nargs="+", choices=tasks, help="speed, agreement or training")
    parser.add_argument("--sets", nargs="+", choices=VOLUMES, default=list(VOLUMES))
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--shrink", type=int, default=1, help="so many times shorter, for a trial")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peer needs room
    if not args.into:
        import jax

        print(f"{processor()}; {jax.devices()[0].device_kind}; jax {jax.__version__}")
    for task in args.tasks:
        tasks[task](args)
