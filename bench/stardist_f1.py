"""Train StarDist on a set's train/ masks for a given time, and write its centres for test/.

Runs in the peers' own environment. Score the result with `jaxcell evaluate`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from csbdeep.utils import normalize
from datasets import SETS, labelled_images
from imageio.v3 import imread
from peers import best_seconds
from scipy import ndimage
from scipy.spatial import KDTree
from stardist import Rays_GoldenSpiral, calculate_extents, fill_label_holes
from stardist.models import Config2D, Config3D, StarDist2D, StarDist3D
from tensorflow import keras


def load(folder, ndim):
    """Names, normalised images and masks. A set without masks gets a ball on each point."""
    known = SETS[folder.parent.name]
    for name, image, points in labelled_images(folder):
        if mask := next(folder.glob(f"{name}_labels.*"), None):
            labels = fill_label_holes(imread(mask).astype(np.int32))
        else:
            voxels = np.moveaxis(np.indices(image.shape[:ndim]), 0, -1) * known.voxel_size
            tree = KDTree(points * known.voxel_size)
            nearest = tree.query(voxels, distance_upper_bound=known.diameter / 2)[1]
            labels = ((nearest + 1) % (len(points) + 1)).astype(np.int32)
        image = image[..., :3] if image.ndim > ndim else image[..., None]
        yield name, normalize(image, 1, 99.8, axis=tuple(range(ndim))), labels


def configure(masks, channels):
    """As in StarDist's examples, with patches small enough for many steps on a CPU."""
    options = {"train_tensorboard": False, "train_checkpoint": None}
    if masks[0].ndim == 2:
        return StarDist2D, Config2D(
            n_channel_in=channels,
            grid=(2, 2),
            train_patch_size=(128, 128),
            train_batch_size=4,
            **options,
        )
    extents = calculate_extents(masks)
    anisotropy = tuple(extents.max() / extents)
    return StarDist3D, Config3D(
        rays=Rays_GoldenSpiral(96, anisotropy=anisotropy),
        grid=tuple(1 if a > 1.5 else 2 for a in anisotropy),
        anisotropy=anisotropy,
        train_patch_size=(24, 48, 48),
        train_batch_size=1,
        **options,
    )


def augment(image, mask):
    for axis in np.flatnonzero(np.random.random(mask.ndim) < 0.5):
        image, mask = np.flip(image, axis), np.flip(mask, axis)
    if np.random.random() < 0.5:
        image, mask = (a.swapaxes(mask.ndim - 2, mask.ndim - 1) for a in (image, mask))
    return image * np.random.uniform(0.6, 2) + np.random.uniform(-0.2, 0.2), mask


class Deadline(keras.callbacks.Callback):
    def __init__(self, seconds):
        super().__init__()
        self.end, self.steps = time.monotonic() + seconds, 0

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        self.model.stop_training = time.monotonic() > self.end


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a set's folder, with train/ and test/")
    parser.add_argument("output", type=Path, help="a folder for the CSV files")
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    ndim = len(SETS[args.set.name].voxel_size)
    keras.utils.set_random_seed(0)
    _, images, masks = zip(*load(args.set / "train", ndim), strict=True)
    order = np.random.default_rng(0).permutation(len(images))
    images, masks = ([each[i] for i in order] for each in (images, masks))
    held = max(1, round(0.15 * len(images)))
    validation = images[:held], masks[:held]
    kind, config = configure(masks, images[0].shape[-1])
    with tempfile.TemporaryDirectory() as folder:
        model = kind(config, name="peer", basedir=folder)
        model.prepare_for_training()
        deadline = Deadline(60 * args.minutes)
        model.callbacks.append(deadline)
        model.train(images[held:], masks[held:], validation, augmenter=augment, steps_per_epoch=500)
        model.optimize_thresholds(
            *validation, nms_threshs=[0.3], iou_threshs=[0.3], optimize_kwargs={"maxiter": 8}
        )
    args.output.mkdir(parents=True, exist_ok=True)
    for name, image, _ in load(args.set / "test", ndim):
        labels, _ = model.predict_instances(image)
        centres = ndimage.center_of_mass(labels > 0, labels, np.unique(labels[labels > 0]))
        header = ",".join("zyx"[-ndim:])
        centres = np.reshape(centres, (-1, ndim))
        np.savetxt(args.output / f"{name}.csv", centres, "%.2f", ",", header=header, comments="")
    print(f"{args.set.name}: {deadline.steps} steps")
    if ndim == 2:
        tile = np.pad(image, [(0, 1024 - n) for n in image.shape[:2]] + [(0, 0)], "symmetric")
        seconds = best_seconds(lambda: model.predict_instances(tile), 4)
        count = len(model.predict_instances(tile)[1]["prob"])
        print(f"{count} objects in 1024², {1.024**2 / seconds:.3f} Mpixel/s")


if __name__ == "__main__":
    main()
