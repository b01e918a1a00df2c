"""Names what pictures show with Inception v3, run as kernels on temporary images.

It has the network and the sequence of calls of Apple's sample MetalImageRecognition, and reads that sample's folder
of .dat files. We could not get that folder whole, so it is tested on seeded weights only. pympsnn has no textures and
no MPSImageLanczosScale, so it uses write_bytes, read_bytes and MPSNNLanczosScaleNode.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from pympsnn.examples._common import dat_files
from pympsnn.examples._common.aliases import Format
from pympsnn.examples._common.cli import InputError, announced_device, require, run_command, user_path
from pympsnn.examples._common.pictures import open_picture
from pympsnn.examples._inception.model import SHAPES, SIDE, Inception, seeded_weights
from pympsnn.examples._resnet.weights import IMAGENET_CLASSES, imagenet_names

MAX_SIDE = 4096  # a larger picture is shrunk on the CPU first, as it might not fit in an image


def class_names() -> dict[int, str]:
    """By output. The first output, and the last seven, have no class."""
    names, order = imagenet_names(), IMAGENET_CLASSES.with_name("inception-order.txt").read_text().split()
    return {output: names[int(line)] for output, line in enumerate(order, 1)}


def classify(network: Inception, names: dict[int, str], path: Path, top: int) -> None:
    picture = open_picture(path, SIDE)
    pixels = np.asarray(picture.resize((min(picture.width, MAX_SIDE), min(picture.height, MAX_SIDE))))
    start = time.perf_counter()
    probabilities = network.probabilities(pixels)
    if not np.isfinite(probabilities).all():
        advice = "" if network.format == Format.FLOAT32 else "; try --float32"
        raise InputError(f"these weights give NaN or infinity for {path}{advice}")
    print(f"{path}  ({1000 * (time.perf_counter() - start):.0f} ms)")
    for output in sorted(names, key=lambda output: -probabilities[output])[:top]:
        print(f"  {probabilities[output]:6.1%}  {output:>4}  {names[output]}", flush=True)


def run(options: argparse.Namespace) -> None:
    require("PIL")
    weights = dat_files.reader(options.weights, SHAPES) if options.weights else seeded_weights
    queue = announced_device().new_command_queue()
    origin = f"from {options.weights}" if options.weights else "with seeded random weights, so the answers mean nothing"
    print(f"making {len(SHAPES)} layers {origin}", flush=True)
    network = Inception(queue, weights, Format.FLOAT32 if options.float32 else Format.FLOAT16)
    names, all_succeeded = class_names(), True
    for path in options.images:
        try:
            classify(network, names, path, options.top)
        except InputError as error:
            print(f"inception: {error}", file=sys.stderr)
            all_succeeded = False
    if not all_succeeded:
        sys.exit(1)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m pympsnn.examples.inception", description=__doc__)
    add, add_source = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    add("images", nargs="+", type=user_path, metavar="IMAGE", help="a picture, such as a JPEG or a PNG")
    add_source("--weights", type=user_path, metavar="FOLDER", help="has weights_conv.dat and the 189 other files")
    add_source("--seeded", action="store_true", help="use random weights, to try the network or to time it")
    add("--top", type=int, default=5, metavar="COUNT", help="of classes to show (default: %(default)s)")
    add("--float32", action="store_true", help="for the images (default: half precision, as in the sample)")
    options = parser.parse_intermixed_args()
    if options.top < 1:
        parser.error("--top must be at least 1")
    return options


def main() -> None:
    run_command("inception", lambda: run(parse_options()))


if __name__ == "__main__":
    main()
