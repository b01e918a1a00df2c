"""The table of numerical cases has every concrete kernel of the API table, and shows the effect of every setting."""

import fnmatch

import numpy as np
import pytest
from kernel_cases import ABSTRACT, BASES, KERNEL_CASES, PLACEMENT_CASES, layers
from kernel_cases.case import RENAMED
from node_cases.api import CLASSES, lineage, parameters, writable

import pympsnn as mps

KERNELS = [name for name, entry in CLASSES.items() if entry["group"] == "kernels" and name not in ABSTRACT]
# The statistics kernels, which a batch normalization's case runs too.
PASSES = {"MPSCNNBatchNormalizationStatistics", "MPSCNNBatchNormalizationStatisticsGradient"}
SHARED = {key for name in BASES for key in writable(name)} | {"device"}  # test_kernel_placement.py varies these
HOLDERS = {"weights", "convolution_data", "data_source", "loss_descriptor", "neuron_descriptor"}

# Patterns for class.setting, each with the reason why no case shows its effect.
EXEMPT = {
    "*.accumulator_precision_option": "allows less precision, and demands none",
    "*.serialize_weights_and_biases": "is about archives",
    "MPSCNNConvolution.convolution_descriptor": "test_kernel_weights.py has the deprecated constructor",
    "MPSCNNConvolution.kernel_weights": "likewise",
    "MPSCNNConvolution.flags": "has no members",
    "*.gradient_option": "test_kernel_weights.py has it",
    "*Pooling*Gradient.source_size": "test_kernel_placement.py has it",
    "*PReLU.count": "is the length of a",
    "*.number_of_regions": "is the length of regions",
    "MPSNNCompare.*_scale": "a comparison has no scales",
    "MPSNNCompare.bias": "nor a bias",
    "MPSNNCompare.m??imum_value": "nor a clamp",
    "*Gradient.bias": "a constant does not affect the gradient",
    "*Gradient.m??imum_value": "the clamp is not differentiated",
    "*Gradient.secondary_stride_in_feature_channels": "the state brings the forward kernel's",
    "*ContrastNormalizationGradient.pm": "a constant does not affect the gradient",
}


def names_of(case):
    names = {case.name, case.gradient_name} if case.has_gradient else {case.name}
    return names | (PASSES if isinstance(case, layers.BatchNormalization) and case.has_gradient else set())


def settings_of(name):
    return (parameters(name).keys() | writable(name).keys()) - SHARED


def differ(a, b):
    return a.shape != b.shape or np.abs(a - b).max() > 3e-5 * np.abs(b).max()


def outcome(case, is_gradient):
    device, arrays = mps.MTLCreateSystemDefaultDevice(), case.arrays()
    result = case.result(device, arrays)
    return case.gradients(device, arrays, case.node_case.normal("dy", result.shape)) if is_gradient else {"y": result}


def effective(name):
    """The settings that change what the class computes, from one case to another on the same data."""
    wanted, found = settings_of(name), set()
    is_gradient = name.endswith("Gradient") and name != "MPSNNInitialGradient"
    for case in KERNEL_CASES:
        varied = {RENAMED.get(key, key) for key in case.node_case.varied}
        # A setting that the class does not take directly reaches it in a descriptor or a data source.
        varied = varied & wanted or (wanted & HOLDERS if varied - SHARED else set())
        if name not in names_of(case) or varied <= found or (is_gradient and not case.base.has_gradient):
            continue
        before, after = outcome(case.base, is_gradient), outcome(case, is_gradient)
        if any(differ(after[key], before[key]) for key in after.keys() & before.keys()):
            found |= varied
        if len(case.node_case.operands) == len(after) == 2 and differ(*after.values()):
            found |= {"is_secondary_source_filter", "compute_label_gradients"}
    return found


def test_every_concrete_kernel_is_in_the_table():
    assert {name for case in KERNEL_CASES for name in names_of(case)} == set(KERNELS)


def test_what_is_left_out_is_a_base_class():
    assert ABSTRACT - {base for name in KERNELS for base in lineage(name)[1:]} == {"MPSCNNMultiaryKernel"}


def test_every_family_has_a_placement_case():
    assert {type(case).__name__ for case in KERNEL_CASES} - {type(case).__name__ for case in PLACEMENT_CASES} == {
        "CropKernel"
    }


@pytest.mark.parametrize("name", KERNELS)
def test_every_setting_of_a_kernel_changes_its_result(name):
    unseen = settings_of(name) - effective(name)
    assert sorted(key for key in unseen if not any(fnmatch.fnmatch(f"{name}.{key}", each) for each in EXEMPT)) == []


def test_each_exemption_names_a_setting():
    settings = [f"{name}.{key}" for name in KERNELS for key in settings_of(name)]
    assert [pattern for pattern in EXEMPT if not fnmatch.filter(settings, pattern)] == []
