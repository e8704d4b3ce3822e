"""`jaxcell demo --brains`: an atlas, and two groups of brains to try the whole chain on."""

import json
from pathlib import Path

import numpy as np
import tifffile

from jaxcell.atlas.orientation import STANDARD, reoriented, reoriented_points
from jaxcell.io import atomic
from jaxcell.io.drawings import ome_metadata
from jaxcell.io.tables import as_csv
from jaxcell.phantoms import draw_cells, photograph, scatter_cells
from jaxcell.phantoms.brains import PARTS, KnownWarp, simulated_atlas

ATLAS_SHAPE, ATLAS_STEP = (52, 32, 44), 20.0
SHAPE, STEP, ORIENTATION, DIAMETER = (130, 80, 110), 8.0, "sal", 25.0
GROUPS, ANIMALS_EACH = ("control", "trained"), 4
ROOT = 100
# Training raises the share of sites that hold a cell, in these regions.
SITES, RESTING, RAISED = 12_000, 0.25, {"HIP": 0.85, "FC": 0.7}
PLAN = f"""samples = "samples.csv"

[detect]
channel = 1
diameter = {DIAMETER:g}

[register]
channel = 0
atlas = "atlas"
orientation = "{ORIENTATION}"

[cohort]
group = "group"
behaviour = "freezing"
"""


def write_study(folder: Path, seed: int) -> None:
    rng, (ids, template) = np.random.default_rng(abs(seed)), simulated_atlas(ATLAS_SHAPE)
    with atomic(folder) as scratch:
        write_atlas(scratch / "atlas", ids, template)
        for part in "brains", "truth":
            (scratch / part).mkdir()
        rows = []
        for i in range(len(GROUPS) * ANIMALS_EACH):
            name, is_trained = f"m{i + 1}", i >= ANIMALS_EACH
            training = rng.uniform(0.85, 1.1) if is_trained else rng.uniform(0, 0.15)
            image, cells = simulated_brain(ids, template, training, rng)
            metadata = ome_metadata((STEP,) * 3) | {"axes": "CZYX"}
            tifffile.imwrite(scratch / f"brains/{name}.tif", image, ome=True, metadata=metadata)
            (scratch / f"truth/{name}.csv").write_bytes(as_csv([*"zyx", "region_id"], cells))
            freezing = round(15 + 55 * training + rng.normal(0, 4))
            rows.append(
                [name, GROUPS[is_trained], freezing, f"brains/{name}.tif", f"counts/{name}.csv"]
            )
        sheet = as_csv(["animal", "group", "freezing", "image", "counts"], rows)
        (scratch / "samples.csv").write_bytes(sheet)
        (scratch / "study.toml").write_text(PLAN, encoding="utf-8")


def write_atlas(folder: Path, ids: np.ndarray, template: np.ndarray) -> None:
    """As BrainGlobe lays one out."""
    folder.mkdir(parents=True)
    tifffile.imwrite(folder / "annotation.tiff", ids)
    tifffile.imwrite(folder / "reference.tiff", (1000 * template).astype(np.uint16))
    about = {"orientation": STANDARD, "resolution": [ATLAS_STEP] * 3, "symmetric": True}
    structures = [{"id": ROOT, "acronym": "root", "name": "Brain", "structure_id_path": [ROOT]}]
    structures += [
        {"id": n, "acronym": part.acronym, "name": part.name, "structure_id_path": [ROOT, n]}
        for n, part in enumerate(PARTS, 1)
    ]
    (folder / "metadata.json").write_text(json.dumps(about))
    (folder / "structures.json").write_text(json.dumps(structures))


def simulated_brain(
    ids: np.ndarray, template: np.ndarray, training: float, rng: np.random.Generator
) -> tuple[np.ndarray, list[list[float]]]:
    """Channels of tissue and of cells, and each cell's z, y, x and region."""
    warp = KnownWarp.random(np.multiply(SHAPE, STEP), rng, bend=0.02)
    sites = scatter_cells(SHAPE, (STEP,) * 3, SITES, 1.2 * DIAMETER, rng)
    regions = warp.look_up(ids, (sites + 0.5) * STEP)
    rises = np.array([RAISED.get(part.acronym, RESTING) - RESTING for part in PARTS])
    shares = np.r_[0, (RESTING + training * rises) * rng.uniform(0.93, 1.07)]
    kept = rng.random(len(sites)) < shares[regions]
    tissue = np.kron(warp.image(template, tuple(n // 2 for n in SHAPE)), np.ones((2, 2, 2), "f4"))
    cells = draw_cells(SHAPE, (STEP,) * 3, sites[kept], DIAMETER, rng)
    image = photograph(np.stack([3 * tissue, 2 * cells + 0.2 * tissue]), rng)
    turned = reoriented_points(sites[kept] + 0.5, SHAPE, STANDARD, ORIENTATION) - 0.5
    return reoriented(image, STANDARD, ORIENTATION), np.c_[turned, regions[kept]].tolist()
