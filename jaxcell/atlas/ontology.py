"""The tree of an atlas's regions."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import cast

from jaxcell._core import InputError
from jaxcell._core.types import TableLike
from jaxcell.io.tables import WORKBOOK_SUFFIXES, composed, is_data_frame, read_names, table_source

MAX_DEPTH = 100
# A region's id, parent, acronym and name.
Row = tuple[int, int | None, str, str]
# Ids, acronyms or names: in a list, between commas, or in a table.
RegionsLike = Iterable[int | str] | TableLike


class Ontology:
    """`source` names it in messages."""

    def __init__(self, regions: Iterable[Row], source: str) -> None:
        self.source = source
        self.parents: dict[int, int | None] = {}
        self.acronyms: dict[int, str] = {}
        self.names: dict[int, str] = {}
        for number, parent, acronym, name in regions:
            if number in self.parents:
                raise InputError(f"{source} lists the region {number} twice. Remove one.")
            if number > 0:
                self.parents[number] = None if parent == number else parent
                self.acronyms[number], self.names[number] = acronym, name
        if not self.parents:
            raise InputError(f"{source} lists no region.")
        for number in self.parents:
            self.lineage(number)

    @classmethod
    def joined(cls, trees: Sequence["Ontology"]) -> "Ontology":
        trees = list(dict.fromkeys(trees))
        rows = (row for tree in trees for row in tree.rows)
        return trees[0] if len(trees) == 1 else cls.of_rows(rows, trees[0].source)

    @classmethod
    def of_rows(cls, rows: Iterable[Row], source: str) -> "Ontology":
        """They may repeat. A region keeps its first parent that closes no circle."""
        kept: dict[int, Row] = {}
        for number, parent, *words in rows:
            if number not in kept or kept[number][1] is None:
                above = parent
                while above in kept and above != number:
                    above = kept[above][1]
                kept[number] = number, None if above == number else parent, words[0], words[1]
        return cls(kept.values(), source)

    @property
    def rows(self) -> list[Row]:
        return [(n, self.parents[n], self.acronyms[n], self.names[n]) for n in self.names]

    def lineage(self, number: int) -> list[int]:
        """A region and its ancestors, the nearest first."""
        line = [number]
        while (parent := self.parents.get(line[-1])) in self.parents:
            line.append(parent)
            if len(line) > MAX_DEPTH:
                raise InputError(
                    f"{self.source}: the region {number} is its own ancestor, or lies more than "
                    f"{MAX_DEPTH} levels deep."
                )
        return line

    def find(self, word: str) -> int:
        """By acronym, name or id. Case counts where it tells two regions apart."""
        for same in str, str.casefold:
            for known in self.acronyms, self.names, {n: str(n) for n in self.names}:
                found = [
                    number for number, text in known.items() if same(text) == same(composed(word))
                ]
                if len(found) == 1:
                    return found[0]
                if found:
                    raise InputError(f"{word} may be region {found[0]} or {found[1]}. Give the id.")
        raise InputError(f"{self.source} has no region {word}. Give an acronym, a name or an id.")


def region_words(only: RegionsLike, names: Collection[str]) -> list[str]:
    """One of the `names` may hold commas."""
    suffixes = ".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES
    if isinstance(only, os.PathLike) or is_data_frame(only) or str(only).lower().endswith(suffixes):
        table = table_source(cast(TableLike, only))
        words = read_names(table, ("acronym", "region_id", "id", "name", "region"))
    elif isinstance(only, str):
        words = [only] if only in names else only.split(",")
    else:
        words = list(map(str, cast(Iterable[object], only)))
    return [word.strip() for word in words if word.strip()]


def chosen_regions(only: RegionsLike | None, ontology: Ontology | None) -> list[int]:
    if only is None:
        return []
    words = region_words(only, ontology.names.values() if ontology else ())
    if not words or not (ontology or all(word.isdecimal() and int(word) for word in words)):
        raise InputError("`only` lists ids from 1, or with `ontology` also acronyms and names.")
    return list(dict.fromkeys(map(ontology.find if ontology else int, words)))
