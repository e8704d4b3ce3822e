"""A study's TOML file and its sheet of animals."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxcell._core import InputError, Json
from jaxcell._core.settings import as_key, read_toml
from jaxcell.io.places import is_url, safe_name
from jaxcell.io.sheets import IDENTIFIER, Sheet
from jaxcell.statistics.table_parts import animal_rows

COMMANDS = ("detect", "register", "count", "cohort", "heatmap")
# These may name files. They start from the plan's folder, or in the sheet from the sheet's.
FILES = (
    *("model", "mask", "atlas", "template", "ontology", "regions", "registration"),
    *("exclude", "only", "checked", "hemispheres"),
)
# The columns of a sheet that override a keyword for one animal, and the command that takes each.
OWN = {
    **dict.fromkeys(["orientation", "hemisphere"], "register"),
    **dict.fromkeys(["regions", "registration", "exclude", "checked"], "count"),
    "mask": "detect",
}


class Animal(NamedTuple):
    """`tissue` is the image to register. `options` are the keywords of each command."""

    name: str
    image: Path | str
    tissue: Path | str
    options: dict[str, Json]

    @property
    def registering(self) -> Json:
        """The keywords of `register`. The same file lies the same way for `detect`."""
        if self.tissue != self.image or self.options["detect"].get("level"):
            return self.options["register"]
        shared = among(self.options["detect"], "voxel_size", "axes", "time", "series")
        return shared | self.options["register"]


def among(options: Json, *keys: str) -> Json:
    return {key: options[key] for key in keys if key in options}


@dataclass(frozen=True)
class Plan:
    path: Path
    sheet: Sheet
    options: dict[str, Json]
    animals: list[Animal]

    @property
    def has_brains(self) -> bool:
        return "register" in self.options

    @classmethod
    def read(cls, path: Path) -> "Plan":
        content = {as_key(name): value for name, value in read_toml(path).items()}
        if not isinstance(samples := content.pop("samples", None), str):
            raise InputError(f'{path} needs the sheet of animals, as in samples = "samples.csv".')
        for name, table in content.items():
            if name not in COMMANDS or not isinstance(table, dict):
                raise InputError(f"{path}: {name} is none of the tables {', '.join(COMMANDS)}.")
        options = {
            name: {
                as_key(key): _located(as_key(key), value, path.absolute().parent)
                for key, value in table.items()
            }
            for name, table in content.items()
        }
        options.setdefault("cohort", {}).setdefault("group", "group")
        sheet = Sheet.with_column(path.absolute().parent / samples, "image")
        sheet = animal_rows(sheet, sheet.column("image"))
        return cls(path, sheet, options, _animals(sheet, options))


def _located(key: str, value: object, folder: Path) -> object:
    if key not in FILES or not isinstance(value, str) or is_url(value):
        return value
    path = folder / value.replace("\\", "/")
    may_be_word = key in ("only", "hemispheres") or value.lower() in ("none", "bundled", "auto")
    return value if may_be_word and not path.exists() else path


def _animals(sheet: Sheet, options: dict[str, Json]) -> list[Animal]:
    named = next((i for i, name in enumerate(sheet.header) if IDENTIFIER.fullmatch(name)), None)
    names = [] if named is None else sheet.words(named)
    if not names or not all(names) or len({safe_name(n).casefold() for n in names}) < len(names):
        raise InputError(
            f"{sheet.path} needs a column named animal, with another name in each row."
        )
    columns = {n: sheet.words(sheet.column(n)) for n in ("image", "tissue", *OWN) if sheet.has(n)}
    animals = []
    for row, name in enumerate(names):
        cells = {key: words[row] for key, words in columns.items() if words[row]}
        if "image" not in cells:
            raise InputError(f"{sheet.path} names no image for {name}.")
        own = {command: dict(options.get(command, {})) for command in COMMANDS}
        for key in cells.keys() & OWN:
            own[OWN[key]][key] = _located(key, cells[key], sheet.path.parent)
        image, tissue = (
            c if is_url(c) else sheet.file(c)
            for c in (cells["image"], cells.get("tissue", cells["image"]))
        )
        animals.append(Animal(safe_name(name), image, tissue, own))
    return animals
