"""The table of numerical cases has every node of the API table, and shows the effect of every setting."""

import fnmatch
import functools

import numpy as np
import pytest
from node_cases import CASES
from node_cases.api import CLASSES, constructors, lineage, parameters, writable

import pympsnn as mps

ABSTRACT = {
    "MPSNNFilterNode",
    "MPSNNGradientFilterNode",
    "MPSCNNPoolingNode",
    "MPSCNNPoolingGradientNode",
    "MPSCNNNormalizationNode",
    "MPSNNUnaryReductionNode",
    "MPSNNScaleNode",
    "MPSNNBinaryArithmeticNode",
    "MPSNNArithmeticGradientNode",
}
NODES = [name for name in CLASSES if "MPSNNFilterNode" in lineage(name) and name not in ABSTRACT]
WINDOWED = ["MPSCNNConvolutionNode", "MPSCNNConvolutionTransposeNode", "MPSCNNBinaryConvolutionNode"]
WINDOWED += [name for name in NODES if "Pooling" in name and "Gradient" not in name]

# Patterns for class.setting, each with the reason why it should change no result.
EXEMPT = {
    "*.label": "only names things",
    "*.training_style": "says where weights are updated",
    "*.accumulator_precision": "allows less precision, and demands none",
    "*ComparisonNode.*_scale": "a comparison has no scales",
    "*ComparisonNode.bias": "nor a bias",
    "*ComparisonNode.m??imum_value": "nor a clamp",
    "*tionGradientNode.bias": "a constant does not affect the gradient",
    "*tionGradientNode.m??imum_value": "the clamp is not differentiated",
    "*AdditionGradientNode.secondary_stride_*": "the derivative of a sum does not depend on what was added",
    "*SubtractionGradientNode.secondary_stride_*": "nor does that of a difference",
    "*ContrastNormalizationGradientNode.pm": "a constant does not affect the gradient",
    "*DropoutGradientNode.seed": "the mask is the forward node's",
    "*GramMatrixCalculationGradientNode.alpha": "the state brings the forward node's",
    "*Descriptor.neuron": "is fused_neuron_descriptor again, as a kernel object",
    "*DataSource.supports_secure_coding": "is about archives",
    "*DataSource.weights_layout": "there is only one",
    "*DataSource.load": "gives no values",
    "*DataSource.purge": "gives no values",
}
# The settings that have a different name on the gradient node than on the forward node.
RENAMED = {"integer_scale_factor_x": "scale_factor_x", "integer_scale_factor_y": "scale_factor_y"}


def holders(kind):
    """The descriptors and data sources that a parameter of this type brings with it."""
    name = kind.removeprefix("id<").split(">")[0].split()[0]
    if name == "MPSCNNConvolutionDataSource":
        return [name, "MPSCNNSubPixelConvolutionDescriptor"]  # which has the plain descriptor's settings too
    return [name] if name.endswith(("Descriptor", "DataSource")) else []


def settings_of(name):
    """Every setting of the class, except the images and states that connect a node."""
    if name.endswith("DataSource"):
        getters = [method for method in CLASSES[name]["methods"] if not method["parameters"]]
        return {member["python"] for member in getters + CLASSES[name].get("properties", [])} - {"descriptor"}
    if name.endswith("Descriptor"):
        return set(writable(name))
    settings = {key for key, kind in (parameters(name) | writable(name)).items() if "Node" not in kind}
    return settings if name in WINDOWED or "padding_policy" in parameters(name) else settings - {"padding_policy"}


def unexcused(name, settings):
    return sorted(key for key in settings if not any(fnmatch.fnmatch(f"{name}.{key}", each) for each in EXEMPT))


def differ(a, b):
    return a.shape != b.shape or np.abs(a - b).max() > 3e-5 * np.abs(b).max()


def outcome(case, is_gradient):
    device, arrays = mps.MTLCreateSystemDefaultDevice(), case.arrays()
    if not is_gradient:
        return {"result": case.result(device, arrays)}
    return case.gradients(device, arrays, case.incoming(arrays), case.gradient_constructors()[0])


@functools.cache
def effective(name):
    """The settings that change what the class computes, from one case to another on the same data."""
    found, is_gradient = set(), "MPSNNGradientFilterNode" in lineage(name)
    for case in CASES:
        is_relevant = (case.has_gradient and case.gradient_name == name) if is_gradient else case.name == name
        if not is_relevant or case.varied.keys() <= found:
            continue
        before, after = outcome(case.base, is_gradient), outcome(case, is_gradient)
        if any(differ(after[key], before[key]) for key in after.keys() & before.keys()):
            found |= case.varied.keys()
        if is_gradient and len(case.operands) == len(after) == 2 and differ(*after.values()):
            found |= {"is_secondary_source_filter", "is_labels_gradient_filter"}
    return found | {RENAMED[key] for key in found if key in RENAMED}


def test_every_concrete_node_is_in_the_table():
    assert {case.name for case in CASES} | {c.gradient_name for c in CASES if c.has_gradient} == {*NODES, None}


@pytest.mark.parametrize("name", sorted(ABSTRACT))
def test_what_is_left_out_is_a_base_class(name):
    assert any(name in lineage(node)[1:] for node in NODES)


def test_every_constructor_of_a_gradient_node_is_in_the_table():
    used = {
        (case.gradient_name, *form) for case in CASES if case.has_gradient for form, _ in case.gradient_constructors()
    }
    gradients = [name for name in NODES if "MPSNNGradientFilterNode" in lineage(name)]
    assert used == {(name, *form) for name in gradients for form in constructors(name)}


def test_a_setting_is_varied_alone_wherever_it_can_be():
    """Otherwise a setting could seem to have an effect that comes from another."""
    alone = {key for case in CASES if len(case.varied) == 1 for key in case.varied}
    coupled = {"result_width", "result_height", "result_feature_channels", "number_of_anchor_boxes"}
    assert {key for case in CASES for key in case.varied} - alone == coupled


def test_no_case_is_listed_twice():
    names = list(map(repr, CASES))
    assert [name for name in set(names) if names.count(name) > 1] == []


@pytest.mark.parametrize("name", NODES)
def test_every_setting_of_a_node_changes_its_result(name):
    shown = set(effective(name))
    for key, kind in parameters(name).items():
        if any(settings_of(holder) & shown for holder in holders(kind)):
            shown.add(key)
    assert unexcused(name, settings_of(name) - shown) == []


def users(holder):
    return [name for name in NODES if any(holder in holders(kind) for kind in parameters(name).values())]


HOLDERS = sorted({holder for name in NODES for kind in parameters(name).values() for holder in holders(kind)})


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_setting_of_a_descriptor_or_data_source_changes_a_result(holder):
    assert unexcused(holder, settings_of(holder).difference(*map(effective, users(holder)))) == []


@pytest.mark.parametrize("pattern", EXEMPT)
def test_each_exemption_names_a_setting(pattern):
    assert fnmatch.filter([f"{name}.{key}" for name in NODES + HOLDERS for key in settings_of(name)], pattern)
