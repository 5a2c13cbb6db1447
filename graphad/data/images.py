"""Image files as an input, decoded only when their rows are needed."""

from __future__ import annotations

import io
import math
import os
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphad.errors import GraphadError, listing, warn
from graphad.graph.vertex import Vertex, given_dtype
from graphad.ir.node import Array
from graphad.system import capacity

SUFFIXES: tuple[str, ...] = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
)
SUFFIXES += (".jfif", ".avif", ".heic", ".heif")  # so that what cannot be read is at least named
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # none of which runs a program
_LEAST_AREA, _MOST_STRETCH = 0.5, 4 / 3  # of a random crop
_MOST_NAMED = 10


@dataclass(frozen=True)
class Images:
    """It stands for an array `[rows, channels, height, width]`, and indexing it picks rows."""

    files: Array
    checksums: Array  # of their contents, which also tell them apart for augmentation
    item: tuple[int, int, int]
    dtype: np.dtype[Any]
    options: Mapping[str, Any]
    ndim, base = 4, None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.files), *self.item

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, rows: Any) -> Images:
        return replace(self, files=self.files[rows], checksums=self.checksums[rows])

    def compress(self, kept: Array, axis: int) -> Images:
        return self[kept]

    def astype(self, dtype: Any) -> Array:
        return self.decoded().astype(dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.decoded()

    def decoded(self, key: Sequence[int] = ()) -> Array:
        """With a key, they are augmented. That depends only on it and on the image."""
        capacity.require(
            self.size * self.dtype.itemsize, f"{len(self.files):,} images", "Give fewer."
        )
        found = np.empty(self.shape, self.dtype)
        mean, std = (
            np.reshape(self.options.get(k, x), (-1, 1, 1)) for k, x in (("mean", 0), ("std", 1))
        )

        def fill(row: int) -> None:
            random = np.random.default_rng([*key, int(self.checksums[row])]) if key else None
            try:
                found[row] = (self._pixels(self.files[row], random) - mean) / std
            except GraphadError as error:  # it could be read when the run began
                found[row] = 0
                warn(f"{error.message}; a blank image takes its place")

        with ThreadPoolExecutor(capacity.threads()) as pool:
            list(pool.map(fill, range(len(found))))
        return found

    def _pixels(self, file: str, random: np.random.Generator | None) -> Array:
        from PIL import Image

        (channels, height, width), augment = (
            self.item,
            self.options.get("augment", ()) if random else (),
        )
        image = _opened(file)[0]
        top = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
        if top == 255 and image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("F" if top != 255 else "L" if channels == 1 else "RGB")
        # The largest box with the input's proportions, less the margin that `resize` asks for.
        zoom = min(image.width / width, image.height / height)
        zoom *= min(width, height) / self.options.get("resize", min(width, height))
        across, down, place = zoom * width, zoom * height, (0.5, 0.5)
        if random and "crop" in augment:
            side, stretch = (
                math.sqrt(random.uniform(_LEAST_AREA, 1)),
                _MOST_STRETCH ** random.uniform(-0.5, 0.5),
            )
            across, down, place = (
                side * across * stretch,
                side * down / stretch,
                (random.random(), random.random()),
            )
        across, down = min(across, image.width), min(down, image.height)
        left, upper = (image.width - across) * place[0], (image.height - down) * place[1]
        box = left, upper, min(left + across, image.width), min(upper + down, image.height)
        pixels = np.atleast_3d(image.resize((width, height), Image.Resampling.BILINEAR, box))
        if random and "flip" in augment and random.random() < 0.5:
            pixels = pixels[:, ::-1]
        return np.asarray(np.moveaxis(pixels, -1, 0) / top)


def _opened(file: str) -> tuple[Any, int]:
    """The image, turned as its camera says, and the checksum of the file."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        content = Path(file).read_bytes()
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        image.load()
        return ImageOps.exif_transpose(image), zlib.crc32(content)
    except Exception as error:  # decoders raise errors of many kinds
        is_unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is no image" if is_unknown else getattr(error, "strerror", None) or error
        raise GraphadError(f"cannot read the image '{file}': {cause}") from None


def checked_images(
    vertex: Vertex, files: Sequence[str | None], options: Mapping[str, Any]
) -> tuple[Images, Array]:
    """Reads each file once, so that a broken one cannot end a run. Gives which are broken too."""
    item = vertex.shape[1:]
    if (
        vertex.shape[:1] != ("batch",)
        or list(map(type, item)) != [int] * 3
        or item[0] not in (1, 3)
        or vertex.dtype.kind != "f"
    ):
        hint = "Declare it as floats like [batch, 3, 224, 224], or with 1 channel for grey."
        raise GraphadError(
            f"the input '{vertex.name}' has no shape for images", hint, vertex.location
        )
    for key in (key for key in ("mean", "std") if len(options.get(key, [0])) not in (1, item[0])):
        raise GraphadError(f"the images of '{vertex.name}' need one {key}, or one for each channel")
    if options.get("resize", math.inf) < min(item[1:]):
        raise GraphadError(
            f"the images of '{vertex.name}' cannot be resized to less than the input's shorter side"
        )

    def examined(file: str | None) -> int | GraphadError:
        try:
            return _opened(file)[1] if file else 0
        except GraphadError as error:
            return error

    with ThreadPoolExecutor(capacity.threads()) as pool:
        found = list(pool.map(examined, files))
    faults = [each for each in found if isinstance(each, GraphadError)]
    if faults and len(faults) == len(found):
        raise faults[0]
    if faults:
        lines = [each.message for each in faults[:_MOST_NAMED]] + ["..."] * (
            len(faults) > _MOST_NAMED
        )
        warn("\n  ".join([f"skipped {len(faults):,} of the {len(found):,} images:", *lines]))
    checksums = np.array([each if isinstance(each, int) else -1 for each in found])
    return Images(
        np.array(files, object), checksums, item, given_dtype(vertex), options
    ), checksums < 0


def listed(source: str) -> list[Path]:
    """The images that a file is, or that a folder holds, but not hidden ones or those of runs."""
    if not os.path.isdir(source):
        return [Path(source)] * source.lower().endswith(SUFFIXES)
    found, seen = list[Path](), set[str]()
    for home, folders, names in os.walk(source, followlinks=True):
        if os.path.realpath(home) in seen or "metrics.jsonl" in names:
            folders.clear()
            continue
        seen.add(os.path.realpath(home))
        folders[:] = sorted(x for x in folders if not x.startswith((".", "__MACOSX")))
        found += [Path(home, x) for x in names if x.lower().endswith(SUFFIXES) and x[0] != "."]
    return sorted(found)


def classes_of(source: str, files: Sequence[Path], *, are_new: bool) -> list[str]:
    """The subfolder of each. New classes must not be a wrapper, or parts such as `train`."""
    places = [file.relative_to(source).parts[:-1] for file in files]
    if () in places:
        hint = "Put each image in a subfolder that is named after its class."
        raise GraphadError(f"'{files[places.index(())]}' has no class", hint)
    tops, inner = {x[0] for x in places}, Counter(x[1] for x in {x[:2] for x in places} if x[1:])
    if are_new and (len(tops) < 2 or max(inner.values(), default=0) > 1):
        raise GraphadError(
            f"the classes of '{source}' would be {listing(sorted(tops))}",
            "Name the folder whose subfolders are the classes, and any other as `validation`. If "
            "these are the classes, list them under `classes`.",
        )
    return [place[0] for place in places]
