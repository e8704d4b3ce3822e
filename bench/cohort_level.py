"""How often `cohort` finds a difference that is not there, and one that is, on Allen's regions.

Each region's cells are negative binomial. Its volume differs by 5% between animals, and its
density by 30%, of which a third is shared by the whole brain.
"""

import argparse
from pathlib import Path

import numpy as np

import jaxcell
from jaxcell.atlas.reference import read_ontology
from jaxcell.statistics.comparisons import compare_two, false_discovery
from jaxcell.statistics.count_model import Group, guessed_sizes
from jaxcell.statistics.levels import summary_regions

DENSITIES, ANIMALS = (1, 30, 1000, 30_000), (3, 4, 6, 12)
CHANGED, FOLD = 0.1, 2.5


def allen_volumes(data):
    """In mm³: of the regions that `cohort` compares, and of each label by itself."""
    ontology = data / "atlas/structure_graph_1.json"
    regions = data / "atlas/annotation_50.nrrd"
    table = jaxcell.count([[0, 0, 0]], regions=regions, ontology=ontology, voxel_size=50)
    table = table.where(table["region_id"] > 0)
    whole = dict(zip(table["region_id"], table["volume_mm3_with_descendants"], strict=True))
    tree = read_ontology(ontology)
    chosen = summary_regions(tree, dict.fromkeys(tree.names, 0) | whole)
    own = table["volume_mm3"]
    return np.array([whole[region] for region in chosen if region in whole]), own[own > 0]


def discoveries(rng, volumes, density, animals, changed, test, has_counts):
    """The share of the discoveries that are false, and of the changed regions that are found."""
    shape = 2, animals, len(volumes)
    is_changed = rng.random(len(volumes)) < changed
    sizes = volumes * rng.lognormal(0, 0.05, shape)
    rate = density * rng.lognormal(0, 0.7, len(volumes)) * rng.gamma(12, 1 / 12, shape)
    rate *= rng.lognormal(0, 0.1, (2, animals, 1))
    rate[1] *= np.where(is_changed, FOLD, 1)
    values = rng.poisson(rate * sizes) / sizes
    if not has_counts:
        sizes = guessed_sizes(np.concatenate(values)).reshape(shape)
    found = false_discovery(compare_two(*map(Group, values, sizes), test)["p"]) < 0.05
    return (found & ~is_changed).sum() / max(found.sum(), 1), found[is_changed].sum() / max(
        is_changed.sum(), 1
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds atlas/")
    parser.add_argument("--studies", type=int, default=2000)
    args = parser.parse_args()
    whole, labels = allen_volumes(args.data)
    print(f"{len(whole)} whole regions, {len(labels)} labels")
    methods = {
        "from counts": (whole, "counts", True),
        "from densities alone": (whole, "counts", False),
        "Welch on every label": (labels, "welch", True),
    }
    print("Cells/mm³, animals; then the chance of a discovery under the null, FDR and power")
    print("", *methods, sep=" | ")
    rng, worst = np.random.default_rng(0), 0
    for density in DENSITIES:
        for animals in ANIMALS:
            cells = []
            for volumes, test, has_counts in methods.values():
                (null, _), (false, power) = (
                    np.mean(
                        [
                            discoveries(rng, volumes, density, animals, changed, test, has_counts)
                            for _ in range(studies)
                        ],
                        axis=0,
                    )
                    for changed, studies in ((0, args.studies), (CHANGED, args.studies // 5))
                )
                worst = max(worst, null * (test == "counts"))
                cells.append(f"{null:.1%}, {false:.1%}, {power:.0%}")
            print(f"{density}, {animals}", *cells, sep=" | ", flush=True)
    limit = 0.05 + 3 * np.sqrt(0.05 * 0.95 / args.studies)
    verdict = "met" if worst <= limit else "MISSED"
    print(f"Worst under the null: {worst:.1%} (target 5%, to within chance: {verdict})")


if __name__ == "__main__":
    main()
