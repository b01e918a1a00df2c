"""Finds, checks and saves ResNet-18's weights, as safetensors files."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pympsnn.examples._common.cli import InputError
from pympsnn.examples._resnet.model import Tensors, tensor_shapes

REPOSITORY, FILE = "timm/resnet18.a1_in1k", "model.safetensors"
IMAGENET_CLASSES = Path(__file__).parents[1] / "imagenet/classes.txt"
_WANTED = f"it must be a ResNet-18 with the tensors of {REPOSITORY}"


class Checkpoint(NamedTuple):
    tensors: Tensors
    classes: list[str]


def download() -> Path:
    """Return the path of the pretrained weights. They are downloaded once, and then come from the cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # or it would log each retry
    try:
        if isinstance(cached := try_to_load_from_cache(REPOSITORY, FILE), str):
            return Path(cached)
        print(f"downloading {REPOSITORY} (47 MB) from Hugging Face", file=sys.stderr, flush=True)
        return Path(hf_hub_download(REPOSITORY, FILE))
    except Exception as error:  # the client lets the exceptions of its HTTP library through
        cause = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        advice = f"check the network, or fetch https://huggingface.co/{REPOSITORY}/resolve/main/{FILE} for --weights"
        raise InputError(f"cannot download {REPOSITORY} ({cause}); {advice}") from None


def _read(path: Path) -> tuple[Tensors, dict[str, str]]:
    from safetensors import SafetensorError, safe_open

    try:
        path.open("rb").close()  # safetensors would hide the operating system's error
        with safe_open(path, "numpy") as file:
            tensors, names = {}, file.keys()
            for name in (name for name in names if not name.endswith(".num_batches_tracked")):
                if (kind := file.get_slice(name).get_dtype()) not in ("F16", "F32", "F64"):
                    raise InputError(f"{path} has {name} as {kind}; F32, F16 or F64 would do")
                tensors[name] = file.get_tensor(name).astype(np.float32, copy=False)
            return tensors, file.metadata() or {}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except SafetensorError as error:
        raise InputError(f"{path} is cut short, or is no safetensors file ({error})") from None


def imagenet_names() -> list[str]:
    return [line.partition(",")[0] for line in IMAGENET_CLASSES.read_text("utf-8").splitlines()]


def _class_names(path: Path, metadata: dict[str, str], count: int) -> list[str]:
    if "classes" not in metadata:
        known = imagenet_names()
        return known if count == len(known) else [f"class {index}" for index in range(count)]
    try:
        names = json.loads(metadata["classes"])
    except ValueError:
        names = None
    if not isinstance(names, list) or len(names) != count:
        raise InputError(f"{path} has wrong classes in its metadata; they must be a JSON list of {count} names")
    return [str(name) for name in names]


def load(path: Path) -> Checkpoint:
    """A file with 1,000 classes and no class names in its metadata gets ImageNet's names."""
    tensors, metadata = _read(path)
    count = max(1, np.size(tensors.get("fc.bias", ())))
    shapes = tensor_shapes(count)
    if missing := [name for name in shapes if name not in tensors]:
        raise InputError(f"{path} has no tensor {missing[0]}; {_WANTED}")
    for name, shape in shapes.items():
        if tensors[name].shape != shape:
            raise InputError(f"{path} has {name} of shape {tensors[name].shape}, not {shape}; {_WANTED}")
        if not np.isfinite(tensors[name]).all():
            raise InputError(f"{path} has NaN or infinity in {name}")
    if spare := sorted(tensors.keys() - shapes.keys()):  # a ResNet-34 has all of ResNet-18's tensors too
        raise InputError(f"{path} has a spare tensor, {spare[0]}; {_WANTED}")
    return Checkpoint(tensors, _class_names(path, metadata, count))


def save(path: Path, checkpoint: Checkpoint) -> None:
    """An older file is replaced only after the new one has been written."""
    import safetensors.numpy

    tensors = {name: np.ascontiguousarray(values) for name, values in checkpoint.tensors.items()}
    partial = path.with_name(f".{os.getpid()}.partial")
    try:
        partial.write_bytes(safetensors.numpy.save(tensors, {"classes": json.dumps(checkpoint.classes)}))
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
