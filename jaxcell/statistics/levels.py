"""Which regions of an atlas's tree a cohort compares. Each is whole, with all that lies in it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from jaxcell.atlas.ontology import Ontology

LAYER = re.compile(r"\b(layers?|stratum|lamina)\b|[ ,](2/3|\d[ab])$", re.I)
NO_CELL_GROUPS = re.compile(r"fib(er|re) tracts|white matter|ventric(les|ular system)", re.I)
# A region gives way to its parts if they fill this much of it.
COVERED = 0.6
# Parts that are named after their region stand alone only if it has this share of the brain.
LARGE = 0.005
MAX_DIVISIONS = 16


def at_depth(tree: Ontology, depth: int) -> list[int]:
    """Steps below the root. A branch that ends sooner gives its last region."""
    parents = set(tree.parents.values())
    depths = {region: len(tree.lineage(region)) - 1 for region in tree.names}
    return [n for n, own in depths.items() if own == depth or (own < depth and n not in parents)]


def summary_regions(tree: Ontology, sizes: Mapping[int, float]) -> list[int]:
    """Nuclei and cortical areas, without their layers and subdivisions. None overlaps another."""
    children: dict[int | None, list[int]] = defaultdict(list)
    for region, parent in tree.parents.items():
        children[parent if parent in tree.names else None].append(region)
    brain = sum(sizes[root] for root in children[None])

    def is_divided(region: int) -> bool:
        parts = [part for part in children[region] if sizes[part]]
        name = tree.names[region].casefold()
        if not parts or NO_CELL_GROUPS.search(name):
            return False
        if children[None] == [region]:
            return True
        if any(LAYER.search(tree.names[part]) for part in parts):
            return False
        is_covered = sum(sizes[part] for part in parts) >= COVERED * sizes[region]
        is_named_after = all(name in tree.names[part].casefold() for part in parts)
        return is_covered and (sizes[region] >= LARGE * brain or not is_named_after)

    def under(parent: int | None) -> Iterator[int]:
        for region in children[parent]:
            yield from under(region) if is_divided(region) else [region]

    return list(under(None))


def divisions_of(tree: Ontology, regions: Sequence[int]) -> list[str]:
    """For each region, one of a dozen large parts of the brain that hold them all."""
    lines, depths = [tree.lineage(region)[::-1] for region in regions], [0] * len(regions)
    while regions:
        parts = [line[depth] for line, depth in zip(lines, depths, strict=True)]
        largest = Counter(parts).most_common(1)[0][0]
        deeper = [
            min(d + (part == largest), len(line) - 1)
            for line, d, part in zip(lines, depths, parts, strict=True)
        ]
        if (
            deeper == depths
            or len({line[d] for line, d in zip(lines, deeper, strict=True)}) > MAX_DIVISIONS
        ):
            return [tree.acronyms[part] for part in parts]
        depths = deeper
    return []
