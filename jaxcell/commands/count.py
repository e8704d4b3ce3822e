"""`jaxcell count`."""

from collections.abc import Mapping
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any

from jaxcell._core import Findings, InputError, Json, LengthsLike, PathLike, Progress, log
from jaxcell._core.types import ManyPoints
from jaxcell.atlas.assigned import write_assigned
from jaxcell.atlas.count_files import CountOutputs
from jaxcell.atlas.counting import Counted, check_all_excluded
from jaxcell.atlas.counts import OTHER, count_table
from jaxcell.atlas.ontology import Ontology, RegionsLike, chosen_regions
from jaxcell.atlas.parcellations import Parcellation
from jaxcell.atlas.placing import Placing
from jaxcell.atlas.reference import read_ontology
from jaxcell.atlas.registration import Registration
from jaxcell.atlas.sections import are_sections
from jaxcell.fractionator.checked_boxes import CheckedBoxes
from jaxcell.io import is_path, local_paths, recorded_name
from jaxcell.io.formats import is_folder
from jaxcell.reporting.section_overlays import section_overlay


def count(
    cells: ManyPoints,
    output: PathLike | None = None,
    *,
    regions: Any = None,
    registration: PathLike | Registration | None = None,
    atlas: Any = None,
    ontology: PathLike | None = None,
    exclude: Any = None,
    checked: PathLike | None = None,
    only: RegionsLike | None = None,
    hemispheres: Any = None,
    assign: PathLike | None = None,
    voxel_size: LengthsLike | None = None,
    regions_voxel_size: LengthsLike | None = None,
    orientation: str | None = None,
    atlas_orientation: str | None = None,
    atlas_voxel_size: LengthsLike | None = None,
    marker_origin: int | None = None,
) -> Findings | dict[str, Findings]:
    """Cells, volume and density in each region, with rows for the unlabelled and the outside.

    Where cells have a `class`, each marker is counted too, with the share that has each other one.

    Args:
        cells: A table, `Cells`, a data frame or an array of positions; or a folder or dict of them.
        output: A .csv file. For several tables it pools them; a folder gets a file for each.
        regions: A label image, Fiji's ROIs or QuPath's GeoJSON; or a folder with one for each.
        registration: Or else the result of `register`, brainreg's folder, or the JSON or XML of
            QuickNII, VisuAlign or DeepSlice, or a folder of those.
        atlas: That of the registration, unless `register` recorded it and it has not moved.
        ontology: The names and parents of the regions: JSON or CSV.
        exclude: Folds and tears, whose cells and area are left out. Given as `regions` are.
        checked: The random boxes of `suggest`, once corrected. They give each row with enough of
            them a corrected count, and its 95% interval.
        only: The regions to report, or a file that lists them.
        hemispheres: For `regions`: an image of 1 (left) and 2 (right), or their orientation.
        assign: A table to write with each cell's region and position in the atlas.
        voxel_size: In µm, where nothing records it.
        regions_voxel_size: Likewise.
        orientation: The sample's, as it was given to brainreg.
        atlas_orientation: Where the atlas's files do not say.
        atlas_voxel_size: Likewise, in µm.
        marker_origin: Whether Vaa3D's files count from 0 or 1, where they do not show it.

    Returns:
        The table. For several tables of cells that are not pooled, a dict of them by name.
    """
    if (regions is None) == (registration is None):
        raise InputError("Give either `regions`, a label image, or `registration`.")
    if regions is not None and atlas is not None:
        raise InputError("`atlas` goes with `registration`. With `regions`, give `ontology`.")
    if registration is not None and (hemispheres is not None or regions_voxel_size is not None):
        raise InputError("`hemispheres` and `regions_voxel_size` go with `regions`.")
    if assign and not output:
        raise InputError("Give an output for the counts as well.")
    placing = Placing(
        cells, voxel_size, marker_origin, exclude, read_ontology(ontology) if ontology else None
    )
    options = {"orientation": atlas_orientation, "voxel_size": atlas_voxel_size}
    if registration is None:
        placed = placing.in_regions(regions, regions_voxel_size, hemispheres)
    elif is_path(registration) and are_sections(registration):
        placed = placing.in_sections(Path(registration), atlas, options)
    else:
        placed = placing.in_brain(registration, atlas, options, orientation)
    check_all_excluded(exclude, placed)
    trees = [each.ontology for each in placed if each.ontology]
    tree = Ontology.joined(trees) if trees else None
    chosen = chosen_regions(only, tree)

    is_many = is_folder(cells) or isinstance(cells, Mapping)
    is_pooled = not is_many or (Path(output).suffix.lower() == ".csv" if output else checked)
    if checked and not is_pooled:
        raise InputError(
            "`checked` corrects the sections' pooled count. Give a .csv file as `output`."
        )
    boxes = CheckedBoxes(Path(checked), [each.slab for each in placed]) if checked else None
    parts = {"": placed} if is_pooled else {each.slab.name: [each] for each in placed}
    inputs, has_overlays = local_paths(ontology, hemispheres, only), are_sections(registration)
    files = CountOutputs.of(output, parts, inputs, has_overlays, assign)
    facts: Json = {"registration": recorded_name(registration), "ontology": recorded_name(ontology)}
    tabulate = partial(count_table, ontology=tree, chosen=chosen)
    facts["only"] = chosen

    tables, every, progress = {}, list[Counted](), Progress("Counting")
    for name, own in parts.items():
        counted, overlays = [], []
        for each in own:
            counted.append(each.count(found := each.regions()))
            if boxes:
                boxes.look_up(each, found)
            if output and has_overlays and isinstance(found, Parcellation):
                overlays.append(section_overlay(each.slab, found))
            progress.update((len(every) + len(counted)) / len(placed), each.slab.name)
        table = tabulate(reduce(add, (c.tally for c in counted)))
        if boxes:
            table, facts["checked"] = boxes.correct(table, counted, tabulate)
        tables[name] = table
        _log_totals(table, name or (cells if is_path(cells) else "The cells"))
        if output:
            listing = partial(write_assigned, each=counted, with_images=is_many)
            files.each[name].save(table, overlays, listing, facts)
        every += counted
    if files.assigned:
        with files.assigned.writing() as scratch:
            write_assigned(scratch, every, with_images=True)
    return tables.get("", tables)


def _log_totals(table: Findings, name: object) -> None:
    unlabelled, outside = table["cells"][-2:]
    inside = table["cells"][(table["region_id"] > 0) | (table["region_id"] == OTHER)].sum()
    message = "%s: %d cells in regions, %d unlabelled, %d outside"
    log.info(message, name, inside, unlabelled, outside)
