"""Write an array in each format, as that format's own programs lay it out."""

import gzip
import json

import numpy as np
import tensorstore
import tifffile

# z, y, x in µm
SIZE = (2.0, 0.75, 0.5)


def store(path, array, driver, chunk, **spec):
    layout = tensorstore.ChunkLayout(read_chunk_shape=chunk)
    spec = {"driver": driver, "kvstore": f"file://{path}/", **spec}
    options = {"dtype": array.dtype, "shape": array.shape, "chunk_layout": layout}
    tensorstore.open(spec, create=True, **options).result().write(array).result()


def tiff_planes(path, array, **options):
    path.mkdir()
    for z, plane in enumerate(array, 8):
        tifffile.imwrite(path / f"brain_488_z{z}.tif", plane, **options)
    return path


def jpeg2000_planes(path, array, **options):
    import imagecodecs

    path.mkdir()
    for z, plane in enumerate(array):
        (path / f"{z:04}.jp2").write_bytes(imagecodecs.jpeg2k_encode(plane, **options))
    return path


def tiff_stack(path, array, **options):
    sizes = {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", SIZE, strict=True)}
    path = path.with_suffix(".ome.tif")
    tifffile.imwrite(path, array, metadata={"axes": "ZYX", **sizes}, **options)
    return path


def ome_zarr(path, array, chunk=(16, 32, 32)):
    """Version 0.4, with zarr-python's default compressor."""
    path = path.with_suffix(".ome.zarr")
    blosc = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
    store(path / "0", array, "zarr", chunk, metadata={"compressor": blosc})
    axes = [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": SIZE}]}
    image = {"version": "0.4", "axes": axes, "datasets": [level]}
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    (path / ".zattrs").write_text(json.dumps({"multiscales": [image]}))
    return path


def halved(array):
    """Means of 2 × 2 pixels."""
    z, y, x = array.shape
    pairs = array[:, : y // 2 * 2, : x // 2 * 2].reshape(z, y // 2, 2, x // 2, 2)
    return np.rint(pairs.mean(axis=(2, 4), dtype="f4")).astype(array.dtype)


def n5(path, array, chunk=(16, 32, 32)):
    for name, level in ("s0", array), ("s1", halved(array)):
        gzipped = {"compression": {"type": "gzip", "level": 1}}
        store(path / name, level.T, "n5", chunk[::-1], metadata=gzipped)
    resolution = {"dimensions": SIZE[::-1], "unit": "um"}
    group = {"pixelResolution": resolution, "scales": [[1, 1, 1], [2, 2, 1]]}
    (path / "attributes.json").write_text(json.dumps(group))
    return path


def precomputed(path, array, chunk=(16, 32, 32)):
    for factor, level in (1, array), (2, halved(array)):
        scale = {"resolution": [1000 * factor * SIZE[2], 1000 * factor * SIZE[1], 1000 * SIZE[0]]}
        driver = "neuroglancer_precomputed"
        store(path, level.T[..., None], driver, (*chunk[::-1], 1), scale_metadata=scale)
    return path


def imaris(path, array, chunk=(16, 32, 32)):
    import h5py

    def note(group, **texts):
        for name, text in texts.items():
            group.attrs[name] = np.frombuffer(str(text).encode(), "S1")

    with h5py.File(path.with_suffix(".ims"), "w") as file:
        image = file.create_group("DataSetInfo/Image")
        note(image, Unit="um")
        for i, extent in enumerate(np.multiply(array.shape, SIZE)[::-1]):
            note(image, **{f"ExtMin{i}": -100, f"ExtMax{i}": extent - 100})
        for i, level in enumerate([array, halved(array)]):
            group = file.create_group(f"DataSet/ResolutionLevel {i}/TimePoint 0/Channel 0")
            note(group, **{f"ImageSize{a}": n for a, n in zip("ZYX", level.shape, strict=True)})
            padded = np.pad(level, [(0, -n % c) for n, c in zip(level.shape, chunk, strict=True)])
            group.create_dataset("Data", data=padded, chunks=chunk, compression=2)
    return path.with_suffix(".ims")


def bigdataviewer(path, array, chunk=(16, 16, 16)):
    import h5py

    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file["s00/resolutions"] = [[1.0, 1, 1], [2, 2, 1]]
        for i, level in enumerate([array, halved(array)]):
            file.create_dataset(f"t00000/s00/{i}/cells", data=level.view("i2"), chunks=chunk)
    size = " ".join(map(str, SIZE[::-1]))
    path.with_suffix(".xml").write_text(
        f"<SpimData><SequenceDescription><ImageLoader><hdf5>{path.name}.h5</hdf5></ImageLoader>"
        f"<ViewSetups><ViewSetup><voxelSize><unit>micron</unit><size>{size}</size></voxelSize>"
        "</ViewSetup></ViewSetups></SequenceDescription></SpimData>"
    )
    return path.with_suffix(".xml")


def czi(path, array):
    from pylibCZIrw.czi import create_czi

    with create_czi(str(path.with_suffix(".czi")), compression_options="zstd1:") as file:
        for z, plane in enumerate(array):
            file.write(plane, location=(-70, 40), plane={"Z": z})
        file.write_metadata(**{f"scale_{a}": s * 1e-6 for a, s in zip("zyx", SIZE, strict=True)})
    return path.with_suffix(".czi")


def nifti(path, array, suffix=".nii"):
    import nibabel

    image = nibabel.Nifti1Image(array.T, np.diag([*SIZE[::-1], 1]))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, path.with_suffix(suffix))
    return path.with_suffix(suffix)


def nrrd(path, array, encoding="raw"):
    header = (
        f"NRRD0004\ntype: unsigned short\ndimension: 3\nendian: little\nencoding: {encoding}\n"
        f"sizes: {' '.join(map(str, array.shape[::-1]))}\nspace dimension: 3\n"
        f"space directions: ({SIZE[2]},0,0) (0,{-SIZE[1]},0) (0,0,{SIZE[0]})\n"
        'space units: "um" "um" "um"\n\n'
    )
    voxels = array.tobytes() if encoding == "raw" else gzip.compress(array.tobytes(), 1)
    path.with_suffix(".nrrd").write_bytes(header.encode() + voxels)
    return path.with_suffix(".nrrd")
