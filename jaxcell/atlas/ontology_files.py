"""The regions of an atlas: Allen's JSON or CSV, BrainGlobe's, or a table of ids and names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxcell._core import InputError
from jaxcell.io.formats import reading
from jaxcell.io.tables import NAMED_SEPARATORS, SUMMARY, any_column, find_table, is_missing

MAX_ONTOLOGY_BYTES = 100 << 20
COLUMNS = {
    "id": ("id", "region_id", "structure_id", "identifier", "label"),
    "parent": ("parent_structure_id", "parent_id", "parent_identifier", "parent"),
    "acronym": ("acronym", "abbreviation"),
    "name": ("name", "region_name", "structure_name", "region"),
    "path": ("structure_id_path",),
}


class Structure(NamedTuple):
    id: int
    parent: int | None
    acronym: str
    name: str


def read_structures(path: Path) -> list[Structure]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > MAX_ONTOLOGY_BYTES:
        raise InputError(f"{path} is past {MAX_ONTOLOGY_BYTES >> 20} MB, an ontology's limit.")
    if path.suffix.lower() != ".json":
        return list(_from_table(path))
    with reading(f"The ontology {path}"):
        return list(_from_json(json.loads(path.read_bytes())))


def _from_json(content: Any) -> Iterator[Structure]:
    nodes = content.get("msg", [content]) if isinstance(content, dict) else content
    pending = [(node, None) for node in reversed(nodes)]
    while pending:
        node, parent = pending.pop()
        lineage = _lineage(node.get("structure_id_path") or [])
        parent = parent or node.get("parent_structure_id") or next(iter(lineage[-2:-1]), None)
        yield _structure(int(node["id"]), parent and int(parent), node.get("acronym"), node["name"])
        pending += [(child, node["id"]) for child in reversed(node.get("children") or [])]


def _from_table(path: Path) -> Iterator[Structure]:
    def is_header(header: list[str]) -> bool:
        named = any_column(header, COLUMNS["name"] + COLUMNS["acronym"])
        return None not in (any_column(header, COLUMNS["id"]), named)

    table = find_table(path, is_header, numeric=False, separators=NAMED_SEPARATORS)
    if table is None:
        raise InputError(f"{path} needs the columns id and name, and may have acronym and parent.")
    columns = {key: any_column(table.header, names) for key, names in COLUMNS.items()}
    for line, cells in table.records(totals=True):
        row = {key: "" if i is None else table.name(cells[i]) for key, i in columns.items()}
        if SUMMARY.fullmatch(row["id"]) or (not row["id"] and SUMMARY.fullmatch(cells[0])):
            continue
        try:
            given = [] if is_missing(row["parent"]) else [_whole(row["parent"])]
            parent = next(iter(given or _lineage(row["path"])[-2:-1]), None)
            yield _structure(_whole(row["id"]), parent, row["acronym"], row["name"])
        except ValueError as error:
            raise InputError(
                f"{path}, line {line}: ids are whole numbers, and these are "
                f"{row['id']!r} and {row['parent']!r}. Mend that row."
            ) from error


def _whole(text: str) -> int:
    """A column with a gap is saved as floats by pandas."""
    return int(text.removesuffix(".0"))


def _lineage(path: Any) -> list[int]:
    """From a list, or Allen's /997/8/."""
    parts = path.strip("/[]").replace(",", "/").split("/") if isinstance(path, str) else path
    return [int(part) for part in parts if part != ""]


def _structure(number: int, parent: int | None, acronym: Any, name: Any) -> Structure:
    above = parent if parent and parent > 0 else None
    return Structure(number, above, str(acronym or name), str(name or acronym))
