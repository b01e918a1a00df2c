"""Batch, instance and group normalization."""

import numpy as np

import pympsnn as mps

from .api import construct
from .case import Case


class _Terms:
    def __init__(self, channels, arrays, groups=1):
        self.channels, self.arrays, self.groups = channels, arrays, groups

    def gamma(self):
        return self.arrays.get("gamma")

    def beta(self):
        return self.arrays.get("beta")


class BatchTerms(_Terms, mps.MPSCNNBatchNormalizationDataSource):
    def number_of_feature_channels(self):
        return self.channels

    def mean(self):
        return self.arrays.get("mean")

    def variance(self):
        return self.arrays.get("variance")


class InstanceTerms(_Terms, mps.MPSCNNInstanceNormalizationDataSource):
    number_of_feature_channels = property(lambda self: self.channels)


class GroupTerms(_Terms, mps.MPSCNNGroupNormalizationDataSource):
    number_of_feature_channels = property(lambda self: self.channels)
    number_of_groups = property(lambda self: self.groups)


TERMS = {"Batch": BatchTerms, "Instance": InstanceTerms, "Group": GroupTerms}


def gamma_and_beta_gradients(states):
    """A batch normalization has one state with the sums. Instance and group normalization have one for each image."""
    if isinstance(states[0], mps.MPSCNNBatchNormalizationState):
        return {"gamma": states[0].gradient_for_gamma().numpy(), "beta": states[0].gradient_for_beta().numpy()}
    return {name: sum(getattr(state, f"gradient_for_{name}").numpy() for state in states) for name in ("gamma", "beta")}


class Normalization(Case):
    """In the settings, a number for gamma, beta, mean or variance is a seed for its values, and None leaves it out."""

    weight_gradients = staticmethod(gamma_and_beta_gradients)

    def __init__(self, kind, shape=(3, 2, 3, 6), **settings):
        super().__init__(f"MPSCNN{kind}NormalizationNode", shape, **settings)
        self.kind = kind

    def arrays(self):
        channels = self.settings.get("number_of_feature_channels", self.shape[3])
        arrays = {"x": 2 * self.normal("x", (*self.shape[:3], channels)) + self.settings.get("centre", 1)}
        for name in ("gamma", "beta", "mean", "variance"):
            if (choice := self.settings.get(name, 0)) is not None:
                values = self.normal(f"{name} {choice}", [channels])
                arrays[name] = values**2 + 0.5 if name == "variance" else values
        return arrays

    def node(self, inputs, arrays):
        methods = {"epsilon": lambda _: self.settings["epsilon"]} if "epsilon" in self.settings else {}
        source = type("Terms", (TERMS[self.kind],), methods)
        terms = source(arrays["x"].shape[3], arrays, self.settings.get("number_of_groups"))
        flags = {"flags": "CALCULATE_STATISTICS_" + self.settings["flags"]} if "flags" in self.settings else {}
        return construct(self.name, source=inputs["x"], data_source=terms, **flags)

    def normalize(self, is_measured, x, gamma=1, beta=0, mean=0, variance=1):
        shape = x.shape
        if is_measured:
            x = x.reshape(*shape[:3], self.settings.get("number_of_groups", shape[3]), -1)
            axes = (0, 1, 2, 4) if self.kind == "Batch" else (1, 2, 4)
            mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        return ((x - mean) / np.sqrt(variance + self.settings.get("epsilon", 0))).reshape(shape) * gamma + beta

    def formula(self, **arrays):
        return self.normalize(self.kind != "Batch" or self.settings.get("flags") == "ALWAYS", **arrays)

    def objective(self, origin, **arrays):
        """With a gradient node, a batch normalization uses batch statistics unless its flags say NEVER."""
        return self.normalize(self.settings.get("flags") != "NEVER", **arrays)
