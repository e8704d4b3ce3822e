"""A study's methods paragraph, from its records."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from jaxcell._core import Json, times
from jaxcell.io.cell_tables import read_record
from jaxcell.io.located import tables_of
from jaxcell.io.results import read_result

PAPERS = {
    "Avants et al., 2008": "Avants, Epstein, Grossman and Gee (2008). Symmetric diffeomorphic "
    "image registration with cross-correlation: evaluating automated labeling of elderly and "
    "neurodegenerative brain. Medical Image Analysis 12, 26–41.",
    "Benjamini and Hochberg, 1995": "Benjamini and Hochberg (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. "
    "Journal of the Royal Statistical Society B 57, 289–300.",
    "Nichols and Holmes, 2002": "Nichols and Holmes (2002). Nonparametric permutation tests for "
    "functional neuroimaging: a primer with examples. Human Brain Mapping 15, 1–25.",
    "Wang et al., 2020": "Wang et al. (2020). The Allen Mouse Brain Common Coordinate Framework: "
    "a 3D reference atlas. Cell 181, 936–953.",
}
TESTS = {
    "counts": "t tests on cube roots (for shares, on arcsines of roots), with p no lower than that "
    "of a test of the pooled cells",
    "welch": "Welch's t tests",
    "rank": "Mann–Whitney U tests",
}
ALLEN_SIDES = [8000, 11400, 13200]


def methods_of(folder: Path, animals: Mapping[str, tuple[str, Path]], has_maps: bool) -> str:
    """`animals` has each one's group and cells."""
    name, (_, cells) = next(iter(animals.items()))
    found = read_record(Path(str(next(iter(tables_of(cells).values())))))
    counts = read_result(folder / "counts" / f"{name}.json", "counts") or {}
    fits = [
        read_result(folder / "registered" / n / "registration.json", "registration")
        for n in animals
    ]
    tests = read_result(folder / "statistics/cohort.json", "cohort") or {}
    sizes = ", ".join(
        f"{group}, n = {n}" for group, n in Counter(g for g, _ in animals.values()).items()
    )
    sentences = [
        _detection(found),
        _regions(counts, fits if all(fits) else []),
        _tests(tests, sizes),
    ]
    if has_maps and (maps := read_result(folder / "maps/heatmap.json", "heatmap")):
        sentences.append(
            f"Densities were mapped in the atlas at {maps['resolution']:g} µm and smoothed with a "
            f"Gaussian of σ = {maps['smoothing']:g} µm. Their cube roots were compared by a "
            "pseudo-t with smoothed variance, and its clusters' mass and peak were tested against "
            f"up to {maps['resamples']} permutations of the groups (Nichols and Holmes, 2002)."
        )
    text = " ".join(sentences)
    papers = "".join(f"- {paper}\n" for short, paper in PAPERS.items() if short in text)
    return f"# Methods\n\n{text}\n\n## To cite\n\n{papers}"


def _detection(record: Json) -> str:
    model, how = record["model"], "a difference-of-Gaussians blob detector"
    if model:
        how = "its bundled" if model["path"] == "bundled" else "a trained"
        how += f" neural network (weights {model['weights']})"
    stretch = record.get("stretch", 1)
    along_z = "" if stretch == 1 else f" ({stretch:g} times that along z)"
    return (
        f"Cells were detected with jaxcell {record['jaxcell']} in voxels of "
        f"{times(record['voxel_size'])} µm, using {how}, "
        f"a cell diameter of {record['diameter']:g} µm{along_z} "
        f"and a threshold of {record['detector']['threshold']:.3g}."
    )


def _regions(counts: Json, fits: list) -> str:
    atlas = "the atlas"
    if sorted(map(round, (counts.get("atlas") or {}).get("extent", ()))) == ALLEN_SIDES:
        atlas = "the Allen Mouse Brain Common Coordinate Framework (Wang et al., 2020)"
    if fits:
        each = [fit["correlation"] for fit in fits]
        start = (
            f"Each brain was registered to {atlas} at {fits[0]['resolution']:.0f} µm by an affine "
            f"and a SyN transform in ANTs (Avants et al., 2008); the correlation with the template "
            f"was {min(each):.2f} to {max(each):.2f}."
        )
    elif counts.get("atlas"):
        start = f"Sections had been aligned to {atlas}, and each animal's were pooled."
    else:
        start = "Cells were counted in regions that had been outlined for each image."
    return f"{start} Densities are cells over the part of each region that was searched."


def _tests(record: Json, sizes: str) -> str:
    allowed = [*filter(None, [record["pair"]]), *record["covariates"], *record["factors"][1:]]
    how = TESTS[record["test"]]
    if allowed:
        how = "linear models" + " of cube roots" * (record["test"] == "counts")
        how += f" that allowed for {', '.join(allowed)}"
    return (
        f"Groups ({sizes}) were compared in {len(record['regions'])} regions, with the animal "
        f"as the unit, by two-sided {how}. The false discovery rate was controlled over regions "
        "(Benjamini and Hochberg, 1995)."
    )
