"""Which slab, animal or region each image belongs to."""

from collections.abc import Collection
from pathlib import Path

from jaxcell.errors import InputError
from jaxcell.io.folders import stem
from jaxcell.io.tables import find_table, read_lines

IMAGE_COLUMNS = ("image", "file", "name")
GROUP_COLUMNS = ("group", "slab", "animal", "region")


def read_groups(path: Path, names: Collection[str]) -> dict[str, str]:
    """The group of each of these images. The table may name others too."""

    def is_header(row: list[str]) -> bool:
        return None not in (_column(row, IMAGE_COLUMNS), _column(row, GROUP_COLUMNS))

    table = find_table(path, read_lines(path), is_header, numeric=False)
    if table is None:
        raise InputError(f"{path} needs a header with the columns image and group.")
    kinds = [name for name in map(str.lower, table.header) if name in GROUP_COLUMNS]
    if len(kinds) > 1:
        raise InputError(
            f"{path} has the columns {' and '.join(kinds)}, and either could be meant. "
            "Rename or delete the other."
        )
    columns = _column(table.header, IMAGE_COLUMNS), _column(table.header, GROUP_COLUMNS)
    groups: dict[str, str] = {}
    for line, cells in table.rows():
        image, group = (
            " ".join([*cells, *[""] * len(table.header)][i or 0].split()) for i in columns
        )
        file = Path(image.replace("\\", "/"))
        name = next((n for n in (f"{file.parent.name}/{stem(file)}", stem(file)) if n in names), "")
        if name and group and groups.setdefault(name, group) != group:
            raise InputError(f"{path}, line {line}: {image} is in {groups[name]} and in {group}.")
    for name in sorted(set(names) - groups.keys()):
        raise InputError(f"{path} gives no group for {name}. Add a row for it.")
    # One animal under two spellings would be trained on and tested on.
    spellings: dict[str, str] = {}
    for group in groups.values():
        if (other := spellings.setdefault(group.casefold(), group)) != group:
            raise InputError(
                f"{path} has the groups {other} and {group}. Spell them alike, or apart."
            )
    return groups


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    lower = [cell.lower() for cell in header]
    return next((lower.index(name) for name in names if name in lower), None)
