"""The tree of an atlas's regions."""

from collections.abc import Iterable

from jaxcell._core import InputError

MAX_DEPTH = 100


class Ontology:
    """From each region's id, parent, acronym and name. `source` names it in messages."""

    def __init__(self, regions: Iterable[tuple[int, int | None, str, str]], source: str) -> None:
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
                found = [number for number, text in known.items() if same(text) == same(word)]
                if len(found) == 1:
                    return found[0]
                if found:
                    raise InputError(f"{word} may be region {found[0]} or {found[1]}. Give the id.")
        raise InputError(f"{self.source} has no region {word}. Give an acronym, a name or an id.")
