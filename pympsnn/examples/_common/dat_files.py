"""Reads and writes the weight files of Apple's two kernel samples, and makes kernels from them as the samples do.

A layer NAME has weights_NAME.dat, as (outputs, height, width, inputs), and bias_NAME.dat. Both are raw little-endian
float32.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

import pympsnn as mps
from pympsnn.examples._common.aliases import Floats
from pympsnn.examples._common.cli import InputError

Shape = tuple[int, int, int, int]  # outputs, height, width, inputs
Parameters = tuple[Floats, Floats]  # weights and biases
WeightSource = Callable[[str, Shape], Parameters]  # gives a layer's parameters, from its name and shape
LARGEST_HALF = float(np.finfo(np.float16).max)


def paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"weights_{name}.dat", folder / f"bias_{name}.dat"


def _read_file(path: Path, shape: tuple[int, ...]) -> Floats:
    length = 4 * math.prod(shape)
    try:
        if (found := path.stat().st_size) != length and path.is_file():
            trouble, sizes = "cut short" if found < length else "too long", " x ".join(map(str, shape))
            raise InputError(f"{path} is {trouble}: it has {found:,} bytes, and {sizes} float32 values take {length:,}")
        values = np.frombuffer(path.read_bytes(), "<f4").reshape(shape)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not np.abs(values).max() <= LARGEST_HALF:
        raise InputError(f"{path} has NaN, or values beyond half precision; it must hold little-endian float32 weights")
    return values


def _read(folder: Path, name: str, shape: Shape) -> Parameters:
    weights, biases = paths(folder, name)
    return _read_file(weights, shape), _read_file(biases, shape[:1])


def reader(folder: Path, names: Iterable[str]) -> WeightSource:
    """Check that a folder has the files of all these layers, and return a function that reads them."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that holds the .dat files")
    wanted = [path for name in names for path in paths(folder, name)]
    if missing := [path.name for path in wanted if not path.exists()]:
        shown = ", ".join(missing[:4]) + (", ..." if missing[4:] else "")
        raise InputError(f"{folder} lacks {len(missing)} of the network's {len(wanted)} files: {shown}")
    return partial(_read, folder)


def make_folder(folder: Path) -> None:
    """Call this before training, so that a bad output folder does not waste the run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except FileExistsError:
        raise InputError(f"cannot write to {folder}: it is no folder") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def save(folder: Path, layers: dict[str, Parameters]) -> None:
    """Older files are replaced only after all the new ones have been written."""
    files = {path: values for name in layers for path, values in zip(paths(folder, name), layers[name], strict=True)}
    if not all(np.abs(values).max() <= LARGEST_HALF for values in files.values()):
        raise InputError("the training has diverged, so nothing is saved; try a lower --learning-rate")
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial") as waiting:
            for path, values in files.items():
                Path(waiting, path.name).write_bytes(values.astype("<f4").tobytes())
            for path in files:
                os.replace(Path(waiting, path.name), path)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def make_kernel(
    kind: type[mps.MPSCNNConvolution],
    device: mps.MTLDevice,
    parameters: Parameters,
    neuron: mps.MPSCNNNeuron | None,
    stride: int = 1,
) -> mps.MPSCNNConvolution:
    """Use the deprecated constructors, as the samples do. They take the weights directly, without a data source."""
    weights, biases = parameters
    outputs, height, width, inputs = weights.shape
    descriptor = mps.MPSCNNConvolutionDescriptor(width, height, inputs, outputs, neuron_filter=neuron)
    descriptor.stride_in_pixels_x = descriptor.stride_in_pixels_y = stride
    flags = mps.MPSCNNConvolutionFlags.NONE
    return kind(device, convolution_descriptor=descriptor, kernel_weights=weights, bias_terms=biases, flags=flags)
