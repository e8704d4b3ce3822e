"""N5 and Neuroglancer's precomputed volumes. Both list their axes as x, y, z."""

import itertools
from dataclasses import replace

from jaxcell._core import InputError, Json
from jaxcell.io.formats.zarr import from_store
from jaxcell.io.places import Place
from jaxcell.io.source import Source, calibrated, choose_level


def open_precomputed(place: Place, level: int) -> Source:
    scales = (place / "info").json()["scales"]
    scale = choose_level(scales, level, place)
    store = place.array({"driver": "neuroglancer_precomputed", "scale_index": level}, read=True)
    finest = dict(zip("xyz", scales[0]["resolution"], strict=True))
    source = replace(
        from_store(store.T, list("czyx")),
        spacing=calibrated({axis: (length, "nm") for axis, length in finest.items()}),
        levels=len(scales),
    ).coarser({a: n / finest[a] for a, n in zip("xyz", scale["resolution"], strict=True)})
    offsets = zip("xyz", scale.get("voxel_offset", (0, 0, 0)), strict=True)
    return replace(source, origin={a: source.origin[a] + offset for a, offset in offsets})


def open_n5(place: Place, level: int) -> Source:
    """A dataset, or one level of a group of datasets s0, s1 and so on."""
    if "dimensions" in _attributes(place):
        return _open_dataset(choose_level([place], level, place))
    levels = list(itertools.takewhile(_attributes, (place / f"s{i}" for i in itertools.count())))
    if not levels:
        raise InputError(f"{place} is an N5 group without an image. Name the dataset inside it.")
    return replace(_open_dataset(choose_level(levels, level, place)), levels=len(levels))


def _open_dataset(place: Place) -> Source:
    own, name = _attributes(place), place.path.name
    is_level = name[:1] == "s" and name[1:].isdigit()
    group = _attributes(place.parent) if is_level else {}
    attributes, rank = group | own, len(own["dimensions"])
    names = attributes.get("axes") or (list("xyz"[:rank]) if rank <= 3 else ["unknown"] * rank)
    source = from_store(place.array({"driver": "n5"}, read=True).T, names[::-1])

    if transform := own.get("transform"):  # COSEM's, which lists z first and is for this level
        lengths = zip(transform["axes"], transform["scale"], transform["units"], strict=True)
        shifts = zip(transform["axes"], transform["translate"], transform["scale"], strict=True)
        spacing = calibrated({axis: (length, unit) for axis, length, unit in lengths})
        return replace(source, spacing=spacing, origin={a: t / s for a, t, s in shifts})
    sizes, units = attributes.get("resolution", []), attributes.get("units", [])
    if isinstance(viewer := attributes.get("pixelResolution"), dict):
        sizes, units = viewer["dimensions"], [viewer["unit"]] * rank
    lengths = zip(names, sizes, units, strict=False)
    source = replace(source, spacing=calibrated({a.lower(): (s, u) for a, s, u in lengths}))
    listed = group.get("downsamplingFactors") or group.get("scales")
    factors = own.get("downsamplingFactors") or (listed and listed[int(name[1:])])
    if factors and "resolution" not in own:
        return source.coarser(dict(zip(map(str.lower, names), factors, strict=False)))
    # Without factors, the group's voxel size is that of the finest level alone.
    is_known = not is_level or name == "s0" or own.keys() & {"resolution", "pixelResolution"}
    return source if is_known else replace(source, spacing={})


def _attributes(place: Place) -> Json:
    return (place / "attributes.json").json()
