"""Each animal's density in the atlas, and where the groups' differ."""

import io
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from jaxcell._core import Findings, Progress, ratio
from jaxcell._core.findings import summarise
from jaxcell.atlas.atlas_maps import AtlasGrid
from jaxcell.atlas.counting import Placed
from jaxcell.atlas.counts import describe_regions
from jaxcell.atlas.ontology import Ontology
from jaxcell.io.places import file_names
from jaxcell.statistics.analysis import levels_of
from jaxcell.statistics.brains import Brain
from jaxcell.statistics.clusters import Clusters, find_clusters
from jaxcell.statistics.comparisons import SIGNIFICANT
from jaxcell.statistics.levels import summary_regions

REGIONS_NAMED = 5
CLUSTER_COLUMNS = (
    *("group_a", "group_b", "cluster", "p", "higher_in", "volume_mm3", "peak_t", "ratio"),
    *("from_anterior_um", "from_superior_um", "from_right_um", "regions"),
)


class Contrast(NamedTuple):
    """Group `b` against `a`. Its p values allow for the other contrasts; `stem` names its files."""

    a: str
    b: str
    stem: str
    found: Clusters

    @property
    def significant(self) -> np.ndarray:
        """The labels of those clusters alone."""
        labels = self.found.labels
        return np.where(labels <= (self.found.p < SIGNIFICANT).sum(), labels, 0)


@dataclass(frozen=True, eq=False)
class GroupMaps:
    """By file, the `densities` of the animals and the `points` of their cells in the atlas."""

    densities: dict[str, np.ndarray]
    points: dict[str, bytes]
    groups: np.ndarray
    grid: AtlasGrid
    tree: Ontology | None

    @classmethod
    def of(cls, placed: dict[Brain, Placed], grid: AtlasGrid, tree: Ontology | None) -> "GroupMaps":
        densities, points, progress = {}, {}, Progress("Mapping")
        stems = file_names([brain.name for brain in placed])
        for brain, own in placed.items():
            densities[name := f"animals/{stems[brain.name]}"], cells = grid.density(own)
            np.save(content := io.BytesIO(), cells.astype(np.float32))
            points[f"{name}.npy"] = content.getvalue()
            progress.update(len(points) / len(placed), brain.name)
        return cls(densities, points, np.array([brain.group for brain in placed]), grid, tree)

    @cached_property
    def stems(self) -> dict[str, str]:
        """Of each group's files."""
        return file_names(levels_of(self.groups.tolist()))

    def _of(self, *groups: str) -> np.ndarray:
        return np.stack(list(compress(self.densities.values(), np.isin(self.groups, groups))))

    @cached_property
    def means(self) -> dict[str, np.ndarray]:
        return {group: summarise(self._of(group))[1] for group in self.stems}

    @cached_property
    def regions(self) -> np.ndarray:
        return whole_regions(self.grid, self.tree)

    def compare(self, control: str | None, most: int, rng: np.random.Generator) -> list[Contrast]:
        """Each group with the `control` or else with each other, by at `most` so many shuffles."""
        others = [group for group in self.stems if group != control]
        pairs = [(control, b) for b in others] if control else list(combinations(others, 2))
        contrasts, count = [], len(pairs)
        for a, b in pairs:
            is_b = self.groups[np.isin(self.groups, (a, b))] == b
            found = find_clusters(np.cbrt(self._of(a, b)), is_b, most, rng)
            found = found._replace(p=(found.p * count).clip(max=1), least_p=found.least_p * count)
            contrasts.append(Contrast(a, b, f"{self.stems[b]}_vs_{self.stems[a]}", found))
        return contrasts

    def by_file(self, contrasts: list[Contrast]) -> dict[str, np.ndarray]:
        maps = self.densities | {f"mean_{self.stems[g]}": mean for g, mean in self.means.items()}
        for each in contrasts:
            maps[f"difference_{each.stem}"] = self.means[each.b] - self.means[each.a]
            maps[f"t_{each.stem}"], maps[f"clusters_{each.stem}"] = each.found.t, each.significant
        return maps

    def cluster_table(self, contrasts: list[Contrast]) -> Findings:
        rows = [
            dict(zip(CLUSTER_COLUMNS, self._described(each, number), strict=True))
            for each in contrasts
            for number in (1 + np.flatnonzero(each.found.p < SIGNIFICANT)).tolist()
        ]
        return Findings.of(rows) if rows else Findings(dict.fromkeys(CLUSTER_COLUMNS, np.empty(0)))

    def _described(self, contrast: Contrast, number: int) -> tuple:
        (a, b, _, found), step = contrast, self.grid.step
        inside = found.labels == number
        t, (ids, voxels) = found.t[inside], np.unique(self.regions[inside], return_counts=True)
        words = describe_regions(ids, self.tree)["acronym" if self.tree else "name"]
        most = np.argsort(-voxels)[:REGIONS_NAMED]
        centre = np.average((np.argwhere(inside) + 0.5) * step, axis=0, weights=np.abs(t))
        times = float(ratio(self.means[b][inside].mean(), self.means[a][inside].mean()))
        return (
            *(a, b, number, found.p[number - 1], b if t[0] > 0 else a),
            *(len(t) * (step / 1000) ** 3, t[np.abs(t).argmax()], times, *centre.round()),
            "; ".join(f"{words[i]} {voxels[i] / len(t):.0%}" for i in most),
        )


def whole_regions(grid: AtlasGrid, tree: Ontology | None) -> np.ndarray:
    """For each voxel, the region that `cohort` would compare, or else its own."""
    present, index, voxels = np.unique(grid.ids, return_inverse=True, return_counts=True)
    if tree is None:
        return grid.ids
    sizes = dict.fromkeys(tree.names, 0)
    for number, count in zip(present.tolist(), voxels.tolist(), strict=True):
        for region in tree.lineage(number) if number in sizes else ():
            sizes[region] += count
    chosen = set(summary_regions(tree, sizes))
    own = [next((r for r in tree.lineage(n) if r in chosen), n) for n in present.tolist()]
    return np.array(own)[index].reshape(grid.shape)


def effects_by_region(first: np.ndarray, second: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """For each voxel, the binary logarithm of the ratio of its region's mean densities."""
    index = np.unique(regions, return_inverse=True)[1].reshape(regions.shape)
    both = ~np.isnan(first + second)
    a, b = (np.bincount(index[both], each[both], index.max() + 1) for each in (first, second))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(both, np.log2(b / a)[index], np.nan)
