"""What harness.py times. A case makes its input in a folder, at 1 or 10 times the usual size."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import brain
import numpy as np
import tensorstore
from datasets import SETS, first_image

import jaxcell
from jaxcell.phantoms import make_phantom

SIZE, DIAMETER = (2.5, 0.9, 0.9), 11


class Job(NamedTuple):
    """`amount` is the work in `unit`s. `output` is a name to write to, and `part` feeds a peer."""

    inputs: list
    output: str | None
    options: dict
    amount: float
    unit: str = "Mvoxel"
    part: np.ndarray | None = None


class Case(NamedTuple):
    """`peers` are by name, with the least ratio that is aimed at or None."""

    function: str
    make: Callable[..., Job]
    peers: dict = {}  # noqa: RUF012
    scales: tuple = (1,)
    through_api: bool = True


@cache
def tissue(size=SIZE, diameter=DIAMETER, fill=0.1):
    """A phantom of about 14 cells across, of whose volume they `fill` this share."""
    shape = tuple(int(14 * diameter / step) + 3 for step in size)
    count = int(fill * 14 ** len(size) * (6 if len(size) == 3 else 4) / np.pi)
    return make_phantom(shape, size, diameter, count, seed=77)


def mirrored(image, shape):
    image = image[tuple(map(slice, shape))]
    return np.pad(image, [(0, n) for n in np.subtract(shape, image.shape)], "symmetric")


def stored(folder, image):
    """As Zarr, with the compressor that zarr-python gave its version 2 by default."""
    compressor = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
    chunks = [64, 128, 128] if image.ndim == 3 else [1024, 1024]
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(folder / "image.zarr")}}
    spec["metadata"] = {"chunks": chunks, "compressor": compressor}
    store = tensorstore.open(spec, create=True, dtype=image.dtype, shape=image.shape).result()
    store.write(image).result()
    return folder / "image.zarr"


def search(folder, scale, args, shape, size=SIZE, diameter=DIAMETER, **more):
    """With `like` and a folder of data, the texture is that set's. Else it is a phantom's."""
    like, fill, dtype = (more.pop(name, None) for name in ("like", "fill", "dtype"))
    if like:
        size, diameter = SETS[like][:2]
    base = first_image(args.data / like / "test") if like and args.data else None
    base = tissue(size, diameter, fill or 0.1)[0] if base is None else base
    if dtype:
        base = (base * (250 / base.max())).astype(dtype)
    image, output = mirrored(base, (shape[0] * scale, *shape[1:])), more.pop("output", "cells.csv")
    options = {"voxel_size": size, "diameter": diameter} | more
    part = image[:128, :512, :512] if image.ndim == 3 else image[:1024, :1024]
    return Job([stored(folder, image)], output, options, image.size / 1e6, part=part.copy())


def whole_brain(folder, scale, args, suffix="", **options):
    """Its files are made once for all its cases."""
    planes, known = args.shared / "brain", SETS[brain.NAME]
    options |= {"voxel_size": known.voxel_size, "diameter": known.diameter}
    if not planes.exists():
        brain.write_planes(planes, args.data)
    if suffix:
        jaxcell.convert(planes, planes.with_suffix(suffix), voxel_size=options["voxel_size"])
    size, part = np.prod(brain.SHAPE) / 1e6, mirrored(brain.texture(args.data), (128, 512, 512))
    return Job([planes.with_suffix(suffix)], "cells.csv", options, size, part=part)


def small_images(folder, scale, args, size, sides, count=500):
    import tifffile

    rng, base, voxels = np.random.default_rng(0), tissue(size)[0], 0
    (folder / "images").mkdir()
    for i in range(count * scale):
        image = mirrored(np.roll(base, 7 * i, -1), rng.integers(*sides))
        tifffile.imwrite(folder / f"images/{i}.tif", image, photometric="minisblack")
        voxels += image.size
    return Job(
        [folder / "images"], "cells", {"voxel_size": size, "diameter": DIAMETER}, voxels / 1e6
    )


def labelled(folder, scale, args, **options):
    for i in range(2 * scale):
        jaxcell.write_labelled(folder / f"data/{i}.tif", tissue()[0][:40], SIZE, _within(40))
    output = options.pop("output", "model")
    return Job([folder / "data"], output, {"diameter": DIAMETER} | options, 2 * scale, "image")


def _within(planes):
    return tissue()[1][tissue()[1][:, 0] < planes - 1]


def tuning(folder, scale, args):
    job = labelled(folder, scale, args, output="tuned")
    jaxcell.train(job.inputs[0], folder / "start", diameter=DIAMETER, steps=10)
    labels = [(path, path.with_stem(f"new{path.stem}")) for path in job.inputs[0].iterdir()]
    for old, new in labels:
        old.rename(new)
    return job._replace(inputs=[folder / "start", *job.inputs], options={})


def cell_table(folder, scale, name="cells.csv", jitter=0):
    """100,000 cells for each unit of `scale`, with the record of a run on a volume of that size."""
    import pyarrow.csv

    shape, rng = (100 * scale, 1000, 1000), np.random.default_rng(0)
    points = rng.uniform(0, np.subtract(shape, 1), (100_000 * scale, 3))
    columns = dict(
        zip("zyx", (points + rng.normal(0, jitter, points.shape)).round(3).T, strict=True)
    )
    pyarrow.csv.write_csv(
        pyarrow.table(columns | {"score": rng.random(len(points))}), folder / name
    )
    return folder / name


def on_cells(folder, scale, args, output, regions=None, **options):
    options = {"voxel_size": SIZE} | options
    if regions is not None:
        planes = (25 * scale,) * (regions == 3)
        labels = np.broadcast_to(np.arange(250, dtype="u1")[:, None] // 42 + 1, (*planes, 250, 250))
        step = tuple(4 * length for length in SIZE[-regions:])
        options |= {
            "regions": stored(folder, np.ascontiguousarray(labels)),
            "regions_voxel_size": step,
        }
    return Job([cell_table(folder, scale)], output, options, scale / 10, "Mcell")


def scoring(folder, scale, args):
    job = on_cells(folder, scale, args, None, max_distance=5)
    return job._replace(inputs=[*job.inputs, cell_table(folder, scale, "truth.csv", jitter=1)])


def pairing(folder, scale, args):
    return scoring(folder, scale, args)._replace(output="both.csv")


def demo_study(folder, scale):
    """The demonstration's, with each animal so many times."""
    jaxcell.demo_brains(study := folder / "study")
    header, *rows = (study / "samples.csv").read_text().splitlines()
    copies = (f"c{i}{row}" if i else row for i in range(scale) for row in rows)
    lines = (line.rpartition(",")[0] for line in (header, *copies))
    (study / "samples.csv").write_text("\n".join(lines))
    return study


def studying(folder, scale, args):
    return Job([demo_study(folder, scale) / "study.toml"], "results", {}, 8 * scale, "brain")


def registered(folder):
    study = demo_study(folder, 1)
    options = {"atlas": study / "atlas", "orientation": "sal", "channel": 0}
    jaxcell.register(study / "brains/m1.tif", folder / "registered", **options)
    return study


def mapping_heat(folder, scale, args):
    study, rng, rows = registered(folder), np.random.default_rng(0), ["group,cells,registration"]
    cells = jaxcell.read_points(study / "truth/m1.csv")
    for i in range(12):
        points = rng.choice(cells, 10_000 * scale) + rng.uniform(-1, 1, (10_000 * scale, 3))
        np.savetxt(folder / f"{i}.csv", points.clip(0), "%.2f", ",", header="z,y,x", comments="")
        rows.append(f"g{i // 6},{i}.csv,registered")
    (folder / "sheet.csv").write_text("\n".join(rows))
    options = {"group": "group", "voxel_size": 8}
    return Job([folder / "sheet.csv"], "maps", options, 0.12 * scale, "Mcell")


def warping(folder, scale, args):
    image = jaxcell.open_image(registered(folder) / "brains/m1.tif", channel=1)[...]
    image = np.kron(image, np.ones((round(6 * scale ** (1 / 3)),) * 3, image.dtype))
    options = {"registration": folder / "registered"}
    return Job([stored(folder, image)], "warped.tif", options, image.size / 1e6)


def reporting(folder, scale, args):
    """A run's own record and image, with many more cells than that run found."""
    image = stored(folder, mirrored(tissue()[0], (100, 1000, 1000)))
    jaxcell.detect(image, folder / "run.csv", voxel_size=SIZE, diameter=DIAMETER)
    header, *rows = (folder / "run.csv").read_text().splitlines(keepends=True)
    (folder / "run.csv").write_text(header + "".join(np.resize(rows, 100_000 * scale)))
    return Job([folder / "run.csv"], "report.html", {}, scale / 10, "Mcell")


def registering(folder, scale, args):
    from jaxcell.atlas.simulated_study import ATLAS_SHAPE, write_atlas
    from jaxcell.phantoms.brains import simulated_atlas

    ids, template = simulated_atlas(ATLAS_SHAPE)
    write_atlas(folder / "atlas", ids, template)
    zoom = np.array([4 * scale, 10, 10])
    image = np.kron((500 * template).astype("u2"), np.ones(zoom, "u2"))
    options = {"atlas": folder / "atlas", "orientation": "asr", "voxel_size": (20 / zoom).tolist()}
    return Job([stored(folder, image)], "registered", options, image.size / 1e6)


def cohort(folder, scale, args):
    rng, regions = np.random.default_rng(0), 70 * scale
    values = rng.normal(50, 9, (30, regions)) + rng.normal(0, 4, (30, 1))
    header = ",".join(["group", "score", *(f"r{i}" for i in range(regions))])
    rows = np.c_[np.arange(30) % 3, rng.random(30), values]
    np.savetxt(folder / "animals.csv", rows, "%g", ",", header=header, comments="")
    options = {"group": "group", "behaviour": "score"}
    return Job([folder / "animals.csv"], "results", options, regions, "region")


def converting(folder, scale, args):
    job = search(folder, scale, args, (50, 700, 900), output="a.ome.zarr")
    return job._replace(options={"voxel_size": SIZE})


def detect(shape, peers=None, scales=(1,), **options):
    return Case("detect", partial(search, shape=shape, **options), peers or {}, scales)


LARGE, ODD, BOTH, PLANE = (500, 1000, 1000), (131, 613, 719), (1, 10), (0.5, 0.5)
HUMAN = {"size": (3.6, 3.6, 3.6), "diameter": 18}
UNET = {"unet": None}
CASES = {
    "whole brain": Case("detect", partial(whole_brain, memory="12GB"), {"unet": 60}),
    "whole brain, OME-Zarr": Case(
        "detect", partial(whole_brain, suffix=".ome.zarr"), {"unet": 60}, through_api=False
    ),
    "whole brain in 2 GB": Case("detect", partial(whole_brain, memory="2GB"), through_api=False),
    "embryo": detect(LARGE, {"unet": 60, "stardist": 10}, like="embryo"),
    "light-sheet": detect(LARGE, {"unet": 32, "stardist": 10}, like="nuclei-lightsheet"),
    "c-Fos": detect(LARGE, {"unet": 20}, like="cfos-lightsheet"),
    "embryo, no model": detect(LARGE, {"blob_dog": 20}, like="embryo", model="none"),
    "light-sheet, no model": detect(
        LARGE, {"blob_dog": 30}, like="nuclei-lightsheet", model="none"
    ),
    "c-Fos, no model": detect(LARGE, {"blob_dog": 15}, like="cfos-lightsheet", model="none"),
    "cells 5 voxels wide": detect((400, 600, 600), {"unet": 5}, **HUMAN),
    "one small volume": detect((64, 128, 128), like="nuclei-lightsheet"),
    "odd shape": detect((41, 613, 719), UNET, BOTH),
    "thin": detect((7, 2903, 2801), {"unet": 12}),
    "deep": detect((5003, 101, 113), UNET),
    "sparse": detect(ODD, UNET, fill=0.001),
    "dense": detect(ODD, UNET, fill=0.35),
    "cells 28 voxels wide": detect(ODD, UNET, diameter=25),
    "uint8": detect(ODD, UNET, dtype="u1"),
    "float32": detect(ODD, UNET, dtype="f4"),
    "one large plane": detect((12_007, 11_003), size=PLANE),
    "500 small planes": Case("detect", partial(small_images, size=PLANE, sides=([200] * 2, 800))),
    "500 small volumes": Case(
        "detect", partial(small_images, size=SIZE, sides=([24, 80, 80], [64, 200, 200]))
    ),
    "segment": Case(
        "segment", partial(search, shape=(1201, 3001), size=PLANE), {"stardist_2d": None}, BOTH
    ),
    "suggest": Case("suggest", partial(search, shape=(41, 613, 719), output="crops"), {}, BOTH),
    "train": Case("train", partial(labelled, steps=300), {}, BOTH),
    "tune": Case("tune", tuning, {}, BOTH),
    "crossval": Case("crossval", partial(labelled, steps=100, folds=2, output="cv.csv"), {}, BOTH),
    "convert an image": Case("convert", converting, {}, BOTH),
    "convert points": Case("convert", partial(on_cells, output="a.xml"), {}, BOTH),
    "evaluate": Case("evaluate", scoring, {}, BOTH),
    "colocalise": Case("colocalise", pairing, {}, BOTH),
    "filter": Case("filter", partial(on_cells, output="kept.csv", threshold=0.5), {}, BOTH),
    "map": Case("map", partial(on_cells, output="map.tif"), {}, BOTH),
    "register": Case("register", registering, {}, BOTH),
    "count": Case("count", partial(on_cells, output="counts.csv", regions=3), {}, BOTH),
    "layers": Case("layers", partial(on_cells, output="l", regions=2, thickness=250), {}, BOTH),
    "stereology": Case("stereology", partial(on_cells, output="s", frame=50, grid=150), {}, BOTH),
    "cohort": Case("cohort", cohort, {}, BOTH),
    "warp": Case("warp", warping, {}, BOTH),
    "heatmap": Case("heatmap", mapping_heat, {}, BOTH),
    "study": Case("study", studying, {}, BOTH, through_api=False),
    "report": Case("report", reporting, {}, BOTH),
}
