"""Reads spec/apple-api.json, and constructs objects from the names in it."""

import functools
import json

from networks import PRESETS
from reference import Custom
from support import ROOT

import pympsnn as mps

CLASSES = json.loads((ROOT / "spec" / "apple-api.json").read_text())["classes"]


def lineage(name):
    """The class and its ancestors."""
    return [name, *lineage(CLASSES[name].get("superclass"))] if name in CLASSES else []


@functools.cache
def constructors(name):
    """For each constructor overload, the type of each keyword. A class without constructors inherits its parent's."""
    for ancestor in lineage(name):
        methods = [method for method in CLASSES[ancestor].get("methods", []) if method["python"] == "__init__"]
        if methods:
            forms = [dict(method["parameters"]) for method in methods]
            return list({tuple(form): form for form in forms}.values())
    return []


@functools.cache
def parameters(name):
    return {keyword: kind for form in constructors(name) for keyword, kind in form.items()}


@functools.cache
def writable(name):
    """The type of each writable property, by name."""
    properties = [each for ancestor in lineage(name) for each in CLASSES[ancestor].get("properties", [])]
    return {each["python"]: each["type"] for each in properties if each["writable"]}


class CustomPadding(mps.MPSNNPadding):
    def __init__(self, custom):
        self.custom = custom

    def padding_method(self):
        return mps.MPSNNPaddingMethod.CUSTOM | mps.MPSNNPaddingMethod.SIZE_SAME

    def destination_image_descriptor(self, source_images, source_states, for_kernel, suggested_descriptor):
        suggested_descriptor.height, suggested_descriptor.width = self.custom.size
        y, x = self.custom.offset
        if isinstance(for_kernel, mps.MPSCNNConvolutionTranspose):
            y, for_kernel.kernel_offset_y = divmod(y, for_kernel.stride_in_pixels_y)
            x, for_kernel.kernel_offset_x = divmod(x, for_kernel.stride_in_pixels_x)
        for_kernel.offset = mps.MPSOffset(x, y, 0)
        for_kernel.edge_mode = mps.MPSImageEdgeMode[self.custom.edge]
        return suggested_descriptor


class Factor(mps.MPSNNLossCallback, mps.MPSNNGramMatrixCallback):
    def __init__(self, value):
        self.value = value

    def scalar_weight(self, source_image, destination_image):
        return self.value

    alpha = scalar_weight


def policy(method):
    if isinstance(method, Custom):
        return CustomPadding(method)
    return PRESETS[method]() if method in PRESETS else mps.MPSNNDefaultPadding(method)


def converted(key, value, kind):
    """Converts a case's plain value: a string names an enum member, and a number stands for a policy or a callback."""
    if value is None:
        return None
    if isinstance(value, str):
        return getattr(mps, kind)[value]
    return {"padding_policy": policy, "property_call_back": Factor}.get(key, lambda same: same)(value)


def set_properties(target, name, settings):
    for key, value in settings.items():
        setattr(target, key, converted(key, value, writable(name)[key]))
    return target


def construct(name, **settings):
    """An object of the class. What its constructor does not take is set as a property."""
    kinds = parameters(name)
    given = {key: converted(key, value, kinds[key]) for key, value in settings.items() if key in kinds}
    others = {key: value for key, value in settings.items() if key not in kinds}
    return set_properties(getattr(mps, name)(**given), name, others)
