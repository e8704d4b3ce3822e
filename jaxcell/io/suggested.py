"""What `suggest` wrote into a folder, so that points which nobody has checked can be told."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from jaxcell._core import Box, Channels, ImageLike, Json
from jaxcell.io import Output, digest, read_versioned, write_json
from jaxcell.io.images import Reading, Volume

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


def crop_name(image: str, box: Box) -> str:
    """It says where the crop came from."""
    axes = zip("zyx"[-len(box.start) :], box.slices, strict=True)
    return "_".join([image, *(f"{axis}{span.start}-{span.stop}" for axis, span in axes)])


def with_lower_channels(image: ImageLike, how: Reading, volume: Volume) -> Volume:
    """Also those between the searched ones, so that in a crop each keeps its number."""
    channels = volume.channels
    if not channels.signal or channels.count == 1 or isinstance(image, Volume):
        return volume
    return replace(how, channels=Channels(tuple(range(max(channels.indices) + 1)))).open(image)
