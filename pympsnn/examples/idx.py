"""Reads a data set in MNIST's format: four IDX files of 28 x 28 grey images and their labels."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pympsnn.examples._common.cli import InputError

SIDE, CLASSES = 28, 10
BUNDLED = Path(__file__).parent / "mnist"


class Examples(NamedTuple):
    images: NDArray[np.uint8]  # count, height, width, 1
    labels: NDArray[np.uint8]


def find_file(folder: Path, stem: str, axes: int) -> Path:
    names = [f"{stem}{separator}idx{axes}-ubyte{suffix}" for separator in "-." for suffix in ("", ".gz")]
    # Some unpackers put each file in a folder of its own name.
    for path in [folder / name for name in names] + [folder / outer / name for outer in names for name in names]:
        if path.is_file():
            return path
    raise InputError(f"{folder / names[0]} is missing; {', '.join(names[1:])} would do as well")


def read_array(path: Path, axes: int) -> NDArray[np.uint8]:
    try:
        data = path.read_bytes()
        # The suffix cannot be trusted, since browsers unpack files without renaming them.
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except EOFError:
        raise InputError(f"{path} is cut short: its gzip stream has no end; download it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}); download it again") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None

    magic, header = bytes([0, 0, 8, axes]), 4 + 4 * axes
    if not data.startswith(magic[: len(data)]):
        content = "images" if axes == 3 else "labels"
        raise InputError(f"{path} is no IDX file of {content}: it starts with {data[:4].hex()}, not {magic.hex()}")
    if len(data) < header:
        raise InputError(f"{path} is cut short: it has {len(data)} bytes, and the header alone takes {header}")
    shape = struct.unpack_from(f">{axes}I", data, 4)
    if len(data) != (length := header + math.prod(shape)):
        trouble = "cut short" if len(data) < length else "too long"
        raise InputError(f"{path} is {trouble}: it has {len(data)} bytes, and its {shape[0]} entries take {length}")
    if length == header:
        raise InputError(f"{path} is empty: its header gives the shape {shape}")
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)


def read_examples(folder: Path, prefix: str) -> Examples:
    """The images and labels whose files start with `prefix`, which is "train" or "t10k"."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that holds the four IDX files")
    image_path, label_path = find_file(folder, f"{prefix}-images", 3), find_file(folder, f"{prefix}-labels", 1)
    images, labels = read_array(image_path, 3), read_array(label_path, 1)
    if images.shape[1:] != (SIDE, SIDE):
        raise InputError(f"{image_path} has images of {images.shape[2]}x{images.shape[1]}; they must be {SIDE}x{SIDE}")
    if len(images) != len(labels):
        raise InputError(f"{label_path} has {len(labels)} labels, but {image_path} has {len(images)} images")
    if labels.max() >= CLASSES:
        raise InputError(f"{label_path} has the label {labels.max()}; labels must be from 0 to {CLASSES - 1}")
    return Examples(images[..., None], labels)
