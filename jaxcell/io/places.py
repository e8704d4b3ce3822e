"""Where an image lies: on disk, on a web server or in a bucket."""

import glob
import hashlib
import json
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, TypeGuard
from urllib.parse import unquote, urlsplit

import tensorstore

from jaxcell._core import InputError, Json, PathLike

# TensorStore would otherwise try a dead server for a quarter of an hour.
RETRIES = {"max_retries": 4, "initial_delay": "0.25s"}
SECONDS_TO_ANSWER = 120


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def is_url(value: object) -> bool:
    return isinstance(value, str) and re.match(r"\w\w+://", value) is not None


def without_secrets(text: str) -> str:
    """Take passwords and signed queries out of the URLs in a text.

    >>> without_secrets("https://me:secret@example.org/a.zarr?token=1 failed")
    'https://example.org/a.zarr failed'
    """
    return re.sub(r"(\w+://)(?:[^/\s]*@)?([^\s?\"]*)(?:\?[^\s\"]*)?", r"\1\2", text)


def name_of(image: object) -> str:
    return without_secrets(str(image)) if is_path(image) else "The array"


def local_paths(*images: object) -> list[Path]:
    return [Path(image).resolve() for image in images if is_path(image) and not is_url(image)]


def recorded_name(image: object) -> str | None:
    return name_of(anchored(image)) if is_path(image) else None


def anchored(image: Any) -> Any:
    """The same image for a process with another working directory."""
    return (local_paths(image) or [image])[0]


def check_utf8(path: Path) -> None:
    """TensorStore, and so Zarr and Orbax, take no other names."""
    if re.search("[\ud800-\udfff]", name := str(path.resolve())):
        raise InputError(f"The path {os.fsencode(name)!r} is not UTF-8 text. Choose another name.")


@cache
def _context() -> tensorstore.Context:
    names = (f"{driver}_request_retries" for driver in ("http", "s3", "gcs"))
    return tensorstore.Context(dict.fromkeys(names, RETRIES))


@dataclass(frozen=True)
class Place:
    """A path in one of TensorStore's key-value stores. `prefix` makes it a name for messages."""

    store: dict[str, str]
    path: PurePosixPath
    prefix: str = ""

    @classmethod
    def of(cls, address: PathLike) -> "Place":
        if not is_url(address):
            check_utf8(Path(address))
            return cls({"driver": "file"}, PurePosixPath(Path(address).resolve().as_posix()))
        # Neuroglancer's links name the format first.
        url = urlsplit(re.sub(r"^(precomputed|zarr\d?|n5)://", "", str(address)))
        root, endpoint = url._replace(path="", fragment=""), os.environ.get("AWS_ENDPOINT_URL")
        web = {"driver": "http", "base_url": root.geturl()}
        stores = {
            "http": web,
            "https": web,
            "s3": {"driver": "s3", "bucket": url.netloc}
            | ({"endpoint": endpoint} if endpoint else {}),
            "gs": {"driver": "gcs", "bucket": url.netloc},
            "file": {"driver": "file"},
        }
        if url.scheme not in stores:
            raise InputError(f"{name_of(address)} is not an http, https, s3 or gs address.")
        return cls(stores[url.scheme], PurePosixPath(unquote(url.path)), name_of(root.geturl()))

    def __truediv__(self, name: str) -> "Place":
        return replace(self, path=self.path / name.lstrip("/"))

    def __str__(self) -> str:
        return f"{self.prefix}{self.path}"

    @property
    def parent(self) -> "Place":
        return replace(self, path=self.path.parent)

    def _folder(self) -> dict[str, str]:
        path = str(self.path).rstrip("/") + "/"
        return self.store | {"path": path.lstrip("/") if "bucket" in self.store else path}

    def content(self) -> bytes:
        """Of this file, or nothing if there is none."""
        folder = tensorstore.KvStore.open(self.parent._folder(), context=_context()).result()
        return folder.read(self.path.name).result(SECONDS_TO_ANSWER).value

    def json(self) -> Json:
        try:
            return json.loads(self.content() or "{}")
        except ValueError as error:
            # A bucket that may not be listed gives this answer for a missing file.
            if str(error).startswith("PERMISSION_DENIED"):
                return {}
            raise

    def array(self, spec: Json, **options: Any) -> tensorstore.TensorStore:
        spec = spec | {"kvstore": self._folder()}
        return tensorstore.open(spec, context=_context(), **options).result(SECONDS_TO_ANSWER)


def relative_path(path: Path, folder: Path) -> str:
    """Absolute where there is no other way, as between two drives of Windows."""
    path, folder = path.resolve(), folder.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def fingerprint_of(image: object) -> str | None:
    """Of the sizes and dates of a local image's files. Any edit changes it, and so may a copy."""
    if not (paths := local_paths(image)):
        return None
    # A file's voxels may lie in others beside it, as those of a header or of an OME set do.
    stem = paths[0].name.partition(".")[0]
    namesakes = paths[0].parent.glob(glob.escape(stem) + ".*")
    roots = {paths[0], *(p for p in namesakes if p.suffix in (".h5", ".n5", ".raw", ".gz"))}
    if ".ome.tif" in paths[0].name.lower():
        roots |= set(paths[0].parent.glob("*.ome.tif*"))
    files = (file for root in roots for file in (root.rglob("*") if root.is_dir() else [root]))
    states = sorted((s.st_size, s.st_mtime_ns) for s in (f.stat() for f in files if f.is_file()))
    return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def safe_name(name: str) -> str:
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|\.$', "_", name.encode()[:100].decode(errors="ignore"))


def file_names(names: list[str]) -> dict[str, str]:
    alike = Counter(safe_name(name).casefold() for name in names)
    numbered = enumerate(zip(names, map(safe_name, names), strict=True), 1)
    return {
        name: safe + (f" ({i})" if alike[safe.casefold()] > 1 else "")
        for i, (name, safe) in numbered
    }
