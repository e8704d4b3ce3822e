"""Region borders over a sample, and density over the depth of a cortex."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxcell._core import Findings
from jaxcell.atlas.counts import LEFT, ids_and_sides
from jaxcell.atlas.orientation import STANDARD, axis_order, reoriented_points
from jaxcell.atlas.warps import Annotation, Warp, interpolated
from jaxcell.reporting.fields import BORDER_COLOURS, borders_of
from jaxcell.reporting.style import for_paper

# Name, the axis that is cut, those that run down and across, and the sides left and right.
VIEWS = (("Coronal", 0, 1, 2, "RL"), ("Horizontal", 1, 2, 0, "AP"), ("Sagittal", 2, 1, 0, "AP"))
CUTS = (0.25, 0.42, 0.6, 0.78)
PIXELS_ALONG_LONGEST = 700
# With more, borders are drawn thin.
MANY_REGIONS = 50
MAX_SLABS_NAMED, MAX_SLABS_DRAWN = 8, 200


@for_paper
def borders_picture(sample: np.ndarray, warp: Warp, atlas: Annotation, orientation: str) -> Figure:
    extent = warp.extent[axis_order(orientation, STANDARD)]
    pixel = extent.max() / PIXELS_ALONG_LONGEST
    labelled = atlas.keys_at(np.moveaxis(warp.field, 0, -1)) > LEFT + 1
    places = (np.argwhere(labelled | ~labelled.any()) + 0.5) * warp.step
    places = reoriented_points(places, warp.extent, orientation, STANDARD)
    low, high = np.percentile(sample, 1), np.percentile(sample[labelled | ~labelled.any()], 99)
    is_detailed = len(np.unique(atlas.ids[::4, ::4, ::4])) > MANY_REGIONS
    ratios = [extent[down] / extent[across] for _, _, down, across, _ in VIEWS]
    figure = Figure((14, 1 + 3.5 * sum(ratios)), dpi=200)
    figure.suptitle("The atlas's borders over the sample: orange on its right, blue on its left")
    rows = figure.subplots(len(VIEWS), len(CUTS), height_ratios=ratios)
    for row, (name, cut, down, across, sides) in zip(rows, VIEWS, strict=True):
        lattice = [np.arange(pixel / 2, length, pixel) for length in extent]
        first, last = np.percentile(places[:, cut], [0.5, 99.5])
        for axes, share in zip(row, CUTS, strict=True):
            lattice[cut] = np.array([first + share * (last - first)])
            grey, keys = (
                each.transpose(cut, down, across)[0]
                for each in _seen_on(lattice, sample, warp, atlas, orientation)
            )
            picture = np.clip((grey - low) / (high - low or 1), 0, 1)[..., None].repeat(3, -1)
            ids, side = ids_and_sides(keys)
            border = borders_of(ids.clip(0), 1 if is_detailed else 2)
            colours = BORDER_COLOURS[(side[border] == LEFT).astype(int)]
            picture[border] = 0.25 * picture[border] + 0.75 * colours
            axes.imshow(picture, interpolation="antialiased")
            axes.set_axis_off()
            for letter, x in zip(sides, (0.02, 0.96), strict=True):
                axes.text(x, 0.93, letter, color="white", transform=axes.transAxes)
        row[0].set_title(name, loc="left")
    return figure


def _seen_on(
    lattice: list[np.ndarray], sample: np.ndarray, warp: Warp, atlas: Annotation, orientation: str
) -> tuple[np.ndarray, np.ndarray]:
    """The sample and the atlas's keys at every combination of µm along the standard axes."""
    order = axis_order(STANDARD, orientation)
    own = [
        lattice[axis] if letter in STANDARD else length - lattice[axis]
        for axis, letter, length in zip(order, orientation, warp.extent, strict=True)
    ]
    indices = [along / step - 0.5 for along, step in zip(own, warp.step, strict=True)]
    grey = interpolated(sample, indices)
    back = np.argsort(order).tolist()
    return grey.transpose(back), atlas.keys_at(warp.on_lattice(own)).transpose(back)


@for_paper
def layers_picture(layers: Findings, summary: Findings, column: str, unit: str) -> Figure:
    figure = Figure((max(3.4, 0.5 * len(summary)), 2.8))
    axes, places = figure.subplots(), np.arange(len(summary))
    axes.bar(places, summary["mean"], yerr=summary["sd"], color="0.8", capsize=3)
    for place, layer in enumerate(summary["layer"]):
        values = layers[column][layers["layer"] == layer]
        axes.plot(place + np.linspace(-0.3, 0.3, len(values) + 2)[1:-1], values, ".", color="C0")
    axes.set_xticks(places, summary["layer"])
    axes.set(xlabel="Layer", ylabel=f"Cells per {unit}", title="Slabs, with mean and SD")
    return figure


@for_paper
def profile_picture(
    profile: Findings, borders: Findings, slabs: Sequence[str], column: str, unit: str
) -> Figure:
    figure = Figure((3.4, 4))
    axes = figure.subplots()
    for slab in slabs[:: -(-len(slabs) // MAX_SLABS_DRAWN)]:
        own = profile.where(profile["slab"] == slab)
        (line,) = axes.plot(own[column], own["depth_um"], linewidth=1, label=slab)
        for depth in borders["depth_um"][borders["slab"] == slab]:
            axes.axhline(depth, color=line.get_color(), linestyle=":", linewidth=0.8)
    axes.set(xlabel=f"Cells per {unit}", ylabel="Depth (µm)", title="Proposed borders are dotted")
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    if 1 < len(slabs) <= MAX_SLABS_NAMED:
        axes.legend()
    return figure
