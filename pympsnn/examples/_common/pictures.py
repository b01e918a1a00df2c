"""Reads picture files, and folders of them, as the input of an ImageNet classifier."""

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

# The preprocessing that the weights were trained with. CROP is the fraction of the shorter side that is kept.
SIDE, CROP = 224, 0.95
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
HOLD_OUT_EVERY = 5  # one picture in this many
Pixels = NDArray[np.uint8]


def _to_eight_bits(picture: "Image") -> "Image":
    """Scale a 16-bit grey picture down. Pillow's own conversion would clip it, which leaves a white page."""
    from PIL import Image

    values = np.asarray(picture)
    grey = np.where(values == picture.info.get("transparency", -1), 255, values / 257)
    return Image.fromarray(np.rint(grey).astype(np.uint8))


def _as_seen(picture: "Image") -> "Image":
    """Convert a picture to what a viewer shows: upright, in RGB, and white where it is transparent."""
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):
        picture = _to_eight_bits(picture)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def open_picture(path: Path, side: int) -> "Image":
    """Decode a whole picture, in enough detail to be resized to `side`. An animation gives its first frame."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:  # Pillow warns of odd metadata
            if file.mode not in ("I", "F") or (file.mode == "I" and file.format in ("PNG", "PPM")):  # those are 16-bit
                file.draft(None, (2 * side, 2 * side))  # a large JPEG is decoded at a fraction of its size
                return _as_seen(file)
    except UnidentifiedImageError:
        raise InputError(f"{path} is no picture that Pillow can read; JPEG, PNG, WebP and TIFF would do") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} has too many pixels; make it smaller") from None
    except Exception as error:  # each of Pillow's decoders raises its own exceptions
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        raise InputError(f"{path} is cut short or damaged: {error}") from None
    raise InputError(
        f"{path} has signed or 32-bit samples, which do not define white; save it with 8 or 16 unsigned bits"
    )


def read_picture(path: Path) -> Pixels:
    """A picture's centre crop, as (SIDE, SIDE, 3)."""
    from PIL import Image

    picture = open_picture(path, SIDE)
    x, y, half = picture.width / 2, picture.height / 2, CROP * min(picture.size) / 2
    square = (x - half, y - half, x + half, y + half)
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC, square))


def normalized(pictures: Iterable[Pixels]) -> NDArray[np.float32]:
    """Stack pictures into a batch, and normalize each colour channel."""
    return np.asarray((np.stack(list(pictures)) / np.float32(255) - MEAN) / STD, np.float32)


class Example(NamedTuple):
    path: Path
    label: int


def _entries(folder: Path) -> list[Path]:
    """List a folder without its hidden files, such as the Finder's .DS_Store."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}") from None


class ImageFolder:
    """A folder with one subfolder of pictures for each class. The same files always give the same held-out set."""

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
