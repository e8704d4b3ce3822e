"""The report of a study: each animal's quality first, then the findings."""

import glob
import io
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from jaxcell._core import Json, ratio
from jaxcell.atlas.counts import OTHER
from jaxcell.io.located import read_cells, tables_of
from jaxcell.io.results import read_result
from jaxcell.io.sheets import read_counts
from jaxcell.reporting.fields import data_uri
from jaxcell.reporting.outliers import stands_out
from jaxcell.reporting.page import render

PIXELS, BARS, MAX_FINDINGS = 1400, 40, 200
FIGURES = (
    "statistics/comparisons",
    "maps/difference_*",
    "maps/regions_*",
    "statistics/behaviour_scatter",
    "statistics/pls",
    "statistics/network_*",
)


def study_page(
    folder: Path, animals: Mapping[str, tuple[str, Path]], methods: str, has_maps: bool
) -> bytes:
    """`animals` has each one's group and cells."""
    each = [_quality(folder, name, *about) for name, about in animals.items()]
    groups = np.array([own["group"] for own in each])
    densities = np.log([own["density"] + 1e-9 for own in each])
    # Groups may differ in their cells, and should not in their fit or their scores.
    densities -= [np.median(densities[groups == group]) for group in groups]
    measures = {
        "density": (densities, 0.1),
        "median score": (np.array([own["score"] for own in each]), 0.03),
        "fit": (np.array([own["fit"] or np.nan for own in each]), 0.02),
    }
    for name, (values, least) in measures.items():
        for own, side in zip(each, stands_out(values, least), strict=True):
            if side < 0 or (side and name != "fit"):
                own["remarks"].append(f"{'high' if side > 0 else 'low'} {name}")
    top = max(own["scores"].max(initial=1e-9) for own in each)
    for own in each:
        heights = np.histogram(own.pop("scores"), BARS, (0, top))[0]
        own["heights"] = (heights / heights.max(initial=1)).tolist()
    patterns = [name for name in FIGURES if has_maps or not name.startswith("maps")]
    tables = {"Regions that differ, at q < 0.05": _rows(folder / "statistics/comparisons.csv", "q")}
    if has_maps:
        tables["Clusters that differ, at a family-wise p < 0.05"] = _rows(
            folder / "maps/clusters.csv", "p"
        )
    return render(
        "study",
        title=folder.name,
        animals=each,
        top_score=top,
        notes=(read_result(folder / "statistics/cohort.json", "cohort") or {}).get("notes", []),
        tables=tables,
        figures=[
            (p.stem, _picture(p)) for name in patterns for p in sorted(folder.glob(f"{name}.png"))
        ],
        methods=[line.lstrip("- ") for line in methods.splitlines() if line and line[0] != "#"],
    )


def _quality(folder: Path, name: str, group: str, cells: Path) -> Json:
    scores = np.concatenate([read_cells(table).score for table in tables_of(cells).values()])
    scores, counts = scores[~np.isnan(scores)], read_counts(folder / "counts" / f"{name}.csv")
    size = next(filter(counts.has, ("volume_mm3", "area_mm2")))
    ids, found, room = counts.numbers(list(map(counts.column, ("region_id", "cells", size)))).T
    fit = read_result(folder / "registered" / name / "registration.json", "registration") or {}
    inside = (ids > 0) | (ids == OTHER)
    sections = sorted((folder / "counts").glob(f"{glob.escape(name)}_*overlay.png"))
    overlays = (
        [folder / "registered" / name / "overlay.png"]
        if fit
        else sections[len(sections) // 2 :][:1]
    )
    return {
        "name": name,
        "group": group,
        "link": f"reports/{quote(name)}.html",
        "cells": float(found[inside].sum()),
        "outside": float(found[~inside].sum()),
        "density": float(ratio(found[inside].sum(), room[inside].sum())),
        "unit": "mm³" if "3" in size else "mm²",
        "scores": scores,
        "score": float(np.median(scores)) if len(scores) else np.nan,
        "fit": fit.get("correlation"),
        "remarks": list(filter(None, [fit.get("warning")])),
        "overlays": list(map(_picture, overlays)),
    }


def _picture(path: Path) -> str:
    picture, buffer = Image.open(path).convert("RGB"), io.BytesIO()
    picture.thumbnail((PIXELS, PIXELS))
    picture.save(buffer, "jpeg", quality=85)
    return data_uri(buffer.getvalue(), "jpeg")


def _rows(path: Path, column: str) -> Json:
    import pandas

    words = dict.fromkeys(("group_a", "group_b", "region", "regions", "higher_in"), str)
    if not path.exists():
        return {"columns": [], "rows": []}
    table = pandas.read_csv(path, dtype=words, keep_default_na=False, na_values=[""])
    table = table[table[column] < 0.05].sort_values(column).head(MAX_FINDINGS)
    table = table.drop(columns=["n_a", "n_b", "t", "df", "cluster"], errors="ignore")
    return {"columns": list(table), "rows": table.to_numpy(object).tolist()}
