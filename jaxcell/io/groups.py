"""Which slab, animal or region each image belongs to."""

from collections.abc import Collection, Iterable
from pathlib import Path

from jaxcell._core import InputError
from jaxcell.io.folders import stem
from jaxcell.io.tables import TableSource, any_column, find_table

IMAGE_COLUMNS = ("image", "file", "name")
GROUP_COLUMNS = ("group", "slab", "animal", "region")


def read_groups(path: TableSource, names: Collection[str]) -> dict[str, str]:
    """The group of each of these images. The table may name others too."""

    def is_header(row: list[str]) -> bool:
        return None not in (any_column(row, IMAGE_COLUMNS), any_column(row, GROUP_COLUMNS))

    table = find_table(path, is_header, numeric=False)
    if table is None:
        raise InputError(f"{path} needs a header with the columns image and group.")
    kinds = [name for name in map(str.lower, table.header) if name in GROUP_COLUMNS]
    if len(kinds) > 1:
        raise InputError(
            f"{path} has the columns {' and '.join(kinds)}, and either could be meant. "
            "Rename or delete the other."
        )
    columns = any_column(table.header, IMAGE_COLUMNS), any_column(table.header, GROUP_COLUMNS)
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
    check_spellings(groups.values(), path)
    return groups


def check_spellings(groups: Iterable[str], path: TableSource) -> None:
    """One group under two spellings would be split without a sign."""
    spellings: dict[str, str] = {}
    for group in groups:
        if (other := spellings.setdefault("".join(group.casefold().split()), group)) != group:
            raise InputError(
                f"{path} has the groups {other} and {group}. Spell them alike, or apart."
            )
