"""The files of tables of counts."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxcell._core import Findings, InputError, Json, PathLike
from jaxcell.atlas.counting import Placed
from jaxcell.io import Output, local_paths, recorded_name
from jaxcell.io.cell_tables import TABLE_SUFFIXES, provenance, record_path
from jaxcell.io.results import ResultFiles, table_bytes


class CountFiles:
    """Of the tables of cells that are `pooled` in it. Making one checks them all."""

    def __init__(
        self,
        table: Path,
        pooled: Sequence[Placed],
        inputs: list[Path],
        has_overlays: bool,
        assigned: Path | None,
    ) -> None:
        self.table, self.pooled, self.assigned = table, pooled, assigned
        self.inputs = inputs + [
            p for each in pooled for p in (*each.inputs, *local_paths(each.slab.source))
        ]
        self.files = ResultFiles(record_path(table), "counts", self.inputs)
        self.files.output(table, (".csv",))
        names = [""] if len(pooled) == 1 else [f"_{each.slab.name}" for each in pooled]
        self.overlays = [
            table.with_name(f"{table.stem}{n}_overlay.png") for n in names if has_overlays
        ]
        for path in self.overlays:
            self.files.output(path)
        if (
            assigned
            and self.files.output(assigned, TABLE_SUFFIXES).path.resolve() == table.resolve()
        ):
            raise InputError("`output` and `assign` name one file. Choose two.")
        each = [provenance(own.slab.image.record) for own in pooled]
        self.detection = each[0] | ({"edited": True} if any(d.get("edited") for d in each) else {})
        for own, detection in zip(pooled, each, strict=True):
            for name in (n for n in detection if n != "edited" and detection[n] != each[0].get(n)):
                raise InputError(
                    f"The {name} of {own.slab.name} is not that of {pooled[0].slab.name}. To pool "
                    "them, detect them alike."
                )

    def save(
        self,
        table: Findings,
        overlays: list[bytes],
        write_assigned: Callable[[Path], None],
        facts: Json,
    ) -> None:
        first, sources = self.pooled[0], [recorded_name(own.slab.source) for own in self.pooled]
        facts = facts | first.facts | {"voxel_size": first.slab.image.voxel_size}
        facts |= {
            "cells": sources[0] if len(sources) == 1 else sources,
            "detection": self.detection,
        }
        paths = [self.table, *self.overlays, *filter(None, [self.assigned])]
        with self.files.writing(paths, facts) as scratch:
            for path, content in zip(scratch, [table_bytes(table), *overlays], strict=False):
                path.write_bytes(content)
            if self.assigned:
                write_assigned(scratch[-1])


class CountOutputs(NamedTuple):
    """The files of `each` table. Where they are several, cells are `assigned` in one for all."""

    each: dict[str, CountFiles]
    assigned: Output | None = None

    @classmethod
    def of(
        cls,
        output: PathLike | None,
        parts: Mapping[str, Sequence[Placed]],
        inputs: list[Path],
        has_overlays: bool,
        assign: PathLike | None,
    ) -> "CountOutputs":
        """`parts` has what each table pools, by its name or by "" for the only one."""
        listing = Path(assign) if assign else None
        if not output:
            return cls({})
        if "" in parts:
            return cls({"": CountFiles(Path(output), parts[""], inputs, has_overlays, listing)})
        each = {
            name: CountFiles(Path(output, f"{name}.csv"), own, inputs, has_overlays, None)
            for name, own in parts.items()
        }
        taken = [path for own in each.values() for path in (*own.inputs, own.table.resolve())]
        assigned = Output(listing, "table of regions", TABLE_SUFFIXES, taken) if listing else None
        return cls(each, assigned)
