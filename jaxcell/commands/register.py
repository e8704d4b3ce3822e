"""`jaxcell register`."""

from typing import Any

import psutil

from jaxcell._core import ImageLike, LengthsLike, PathLike, Stopwatch, import_extra, log, one_of
from jaxcell.atlas.orientation import parse_orientation
from jaxcell.atlas.reference import Atlas
from jaxcell.atlas.registration import SAVED_FILES, Pose, Registration, fit_brain, save_registration
from jaxcell.blockwise import Budget
from jaxcell.io import Reading, local_paths, recorded_name
from jaxcell.io.results import ResultFiles
from jaxcell.reporting.atlas_figures import borders_picture
from jaxcell.reporting.style import encoded


def register(
    image: ImageLike,
    output: PathLike | None = None,
    *,
    atlas: Any,
    orientation: str,
    template: ImageLike | None = None,
    ontology: PathLike | None = None,
    atlas_orientation: str | None = None,
    atlas_voxel_size: LengthsLike | None = None,
    hemisphere: str | None = None,
    resolution: float | None = None,
    voxel_size: LengthsLike | None = None,
    axes: str | None = None,
    channel: int | None = None,
    time: int | None = None,
    series: int | None = None,
    memory: str | int | None = None,
    seed: int = 0,
) -> Registration:
    """Register a brain to an atlas.

    Other keywords are those of `detect`.

    Args:
        output: A folder for both warps, and a picture of the regions over the brain.
        atlas: A BrainGlobe folder, or an annotation.
        orientation: The sides of the brain at which z, y and x start, such as "psl".
        template: The annotation's reference image.
        ontology: The names and parents of its regions.
        atlas_orientation: Where the atlas's files do not say.
        atlas_voxel_size: Likewise, in µm.
        hemisphere: "left" or "right", for half a brain.
        resolution: Of the fit, in µm. For the mouse it is 80 by default.
        channel: The one that shows the tissue.
    """
    side = hemisphere and one_of(hemisphere, ("left", "right"), "`hemisphere`")
    pose, watch = Pose(parse_orientation(orientation), side, resolution, seed), Stopwatch()
    given = {"orientation": atlas_orientation, "voxel_size": atlas_voxel_size}
    reference = Atlas.open(atlas, template=template, ontology=ontology, **given)
    _ = reference.open_template(), reference.regions  # refuses bad ones now
    how = Reading.of(voxel_size, axes, channel, time=time, series=series)
    volume, budget, inputs = how.open(image).grey, Budget.of(memory), local_paths(image)
    saved = output and ResultFiles.in_folder(output, "registration", inputs + reference.paths)
    if saved:
        _ = [saved.output(saved.folder / name) for name in SAVED_FILES]
    import_extra("ants", "atlas")
    annotation = reference.read_annotation(budget)
    spent = psutil.Process().memory_info().rss if memory else annotation.ids.nbytes
    coarser = (level.grey for level in how.coarser_levels(image))
    result, small = fit_brain(volume, coarser, reference, pose, budget, spent)
    result.record.update(
        input=recorded_name(image), axes=axes, channel=channel, time=time, series=series
    )
    log.info(
        "%s: registered in %s, correlation %.3f", volume.name, watch, result.record["correlation"]
    )
    if saved:
        picture = borders_picture(small, result.to_atlas, annotation, pose.orientation)
        save_registration(saved, result, small, annotation, encoded(picture))
        log.info("Check the borders in %s", saved.folder / SAVED_FILES[-1])
    return result
