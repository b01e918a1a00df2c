"""Turns picture files, and folders of them, into what an ImageNet classifier takes."""

import functools
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pympsnn.examples._common.cli import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

# As the weights were trained: the side in pixels, the share of the shorter side that is kept, and the colours' spread.
SIDE, CROP = 224, 0.95
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
HOLD_OUT_EVERY = 5  # one picture in this many
Pixels = NDArray[np.uint8]


def _white_of(values: NDArray[np.float64]) -> float:
    """For the modes that do not say: the usual white that suits the bright parts, or else their own value.

    Resampling overshoots white a little, and a few hot pixels may lie far beyond it.
    """
    lit = values[np.isfinite(values) & (values > 0)]
    bright = float(np.quantile(lit, 0.99, method="lower")) if lit.size else 0
    suitable = (white for white in (1, 255, 65535) if bright <= 1.25 * white and (white == 1 or bright >= white / 8))
    return next(suitable, bright)


def _in_eight_bits(picture: "Image") -> "Image":
    """Pillow's own conversion clips deeper greys, which leaves a white page."""
    from PIL import Image

    values = np.asarray(picture, np.float64)
    white = 65535 if picture.mode.startswith("I;16") else _white_of(values)
    grey = np.nan_to_num(values / white).clip(0, 1)
    if "transparency" in picture.info:
        grey[values == picture.info["transparency"]] = 1
    return Image.fromarray(np.rint(255 * grey).astype(np.uint8))


def _as_seen(picture: "Image") -> "Image":
    """Upright, in RGB, and on white where it is transparent."""
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        picture = _in_eight_bits(picture)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def open_picture(path: Path, side: int) -> "Image":
    """All of it, in enough detail to be shrunk to `side`. An animation gives its first frame."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:  # they are about odd metadata
            file.draft(None, (2 * side, 2 * side))  # a large JPEG is decoded at a fraction of its size
            return _as_seen(file)
    except UnidentifiedImageError:
        raise InputError(f"{path} is no picture that Pillow can read; JPEG, PNG, WebP and TIFF would do") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} has too many pixels; make it smaller") from None
    except Exception as error:  # each of Pillow's decoders has its own ways to fail
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        raise InputError(f"{path} is cut short or damaged: {error}") from None


def read_picture(path: Path) -> Pixels:
    """The square at its centre, as (SIDE, SIDE, 3)."""
    from PIL import Image

    picture = open_picture(path, SIDE)
    x, y, reach = picture.width / 2, picture.height / 2, CROP * min(picture.size) / 2
    square = (x - reach, y - reach, x + reach, y + reach)
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC, square))


def normalized(pictures: Iterable[Pixels]) -> NDArray[np.float32]:
    """A batch for the network."""
    return np.asarray((np.stack(list(pictures)) / np.float32(255) - MEAN) / STD, np.float32)


class Example(NamedTuple):
    path: Path
    label: int


def _entries(folder: Path) -> list[Path]:
    """Without the hidden ones, such as the Finder's .DS_Store."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}") from None


class ImageFolder:
    """One subfolder of pictures for each class. The same files always split the same way."""

    def __init__(self, folder: Path) -> None:
        self.read = functools.lru_cache(2048)(read_picture)  # 300 MB at most
        subfolders = [path for path in _entries(folder) if path.is_dir()]
        if len(subfolders) < 2:
            found = "only one subfolder" if subfolders else "no subfolders"
            raise InputError(f"{folder} has {found}; it needs one of pictures for each of two or more classes")
        self.classes = [path.name for path in subfolders]
        self.training: list[Example] = []
        self.held_out: list[Example] = []
        for label, subfolder in enumerate(subfolders):
            paths = [path for path in _entries(subfolder) if self._is_picture(path)]
            if len(paths) < 2:
                found = "only one picture" if paths else "no pictures"
                raise InputError(f"{subfolder} has {found}; a class needs one to train on and one to hold out")
            examples = [Example(paths[i], label) for i in np.random.default_rng(0).permutation(len(paths))]
            count = max(1, len(paths) // HOLD_OUT_EVERY)
            self.held_out += examples[:count]
            self.training += examples[count:]

    def _is_picture(self, path: Path) -> bool:
        try:
            if not path.is_file():
                raise InputError(f"{path} is no file; pictures go directly in their class's folder")
            self.read(path)
        except InputError as error:
            print(f"skipped: {error}", file=sys.stderr)
            return False
        return True

    def batch(self, examples: list[Example]) -> tuple[NDArray[np.float32], list[int]]:
        return normalized(self.read(path) for path, _ in examples), [label for _, label in examples]
