"""What `suggest` wrote into a folder, so that points which nobody has checked can be told."""

from collections.abc import Iterable
from pathlib import Path

from jaxcell._core import Channels, Json
from jaxcell.io import Output, digest, read_versioned, write_json

FORMAT, VERSION, NAME = "jaxcell-suggested", 1, "suggested.json"


def _read(folder: Path) -> Json:
    return (read_versioned(folder / NAME, FORMAT, VERSION) or {}).get("tables", {})


def check_notes(folder: Path) -> None:
    Output(folder / NAME, "list of suggestions", is_unedited=lambda _: bool(_read(folder)))


def note_suggested(table: Path, channels: Channels) -> None:
    tables = _read(table.parent) | {table.name: {"sha256": digest(table), **channels.options}}
    write_json(table.parent / NAME, {"format": FORMAT, "version": VERSION, "tables": tables})


def notes_on(tables: Iterable[Path]) -> tuple[list[Path], set[Channels]]:
    """Those that are still as they were suggested, and the channels that any were found in."""
    tables = list(tables)
    notes = {folder: _read(folder) for folder in {table.parent for table in tables}}
    own = {t: notes[t.parent][t.name] for t in tables if t.name in notes[t.parent]}
    return [table for table, note in own.items() if note["sha256"] == digest(table)], {
        Channels.of(note["channel"], note["background_channel"]) for note in own.values()
    }
