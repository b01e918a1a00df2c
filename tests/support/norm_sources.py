"""Data sources of the three normalizations, each with its formulas in float64."""

import numpy as np

import pympsnn as mps

CHANNELS, EPSILON = 6, 2**-6


class _Norm:
    """A normalization data source. Its getters return the random arrays in `values`."""

    def __init__(self, rng, channels=CHANNELS):
        self.channels = channels
        self.values = {
            name: rng.uniform(0.5, 2, channels).astype("f") for name in ("gamma", "beta", "mean", "variance")
        }

    def gamma(self):
        return self.values["gamma"]

    def beta(self):
        return self.values["beta"]

    def epsilon(self):
        return EPSILON

    def node(self, source):
        return self.node_class(source, self)

    def moments(self, x):
        x = x.astype(float)
        mean = self.average(x)
        return mean, self.average((x - mean) ** 2)

    def formulas(self, x, dy=1.0, *, stored=False):
        """The result, and the gradients of the source, of gamma and of beta. The last two are for each image."""
        gamma, beta, *statistics = (each.astype(float) for each in self.values.values())
        mean, variance = statistics if stored else self.moments(x)
        scale, dy = 1 / np.sqrt(variance + self.epsilon()), dy + np.zeros(x.shape)
        unit, g = (x - mean) * scale, dy * gamma
        dx = g if stored else g - self.average(g) - unit * self.average(g * unit)
        return unit * gamma + beta, dx * scale, (dy * unit).sum((1, 2)), dy.sum((1, 2))


class BatchNorm(_Norm, mps.MPSCNNBatchNormalizationDataSource):
    node_class = mps.MPSCNNBatchNormalizationNode

    def number_of_feature_channels(self):
        return self.channels

    def mean(self):
        return self.values["mean"]

    def variance(self):
        return self.values["variance"]

    def average(self, x):
        return x.mean((0, 1, 2))


class InstanceNorm(_Norm, mps.MPSCNNInstanceNormalizationDataSource):
    node_class = mps.MPSCNNInstanceNormalizationNode

    @property
    def number_of_feature_channels(self):
        return self.channels

    def average(self, x):
        return x.mean((1, 2), keepdims=True)


class GroupNorm(_Norm, mps.MPSCNNGroupNormalizationDataSource):
    node_class, number_of_groups = mps.MPSCNNGroupNormalizationNode, 2

    @property
    def number_of_feature_channels(self):
        return self.channels

    def average(self, x):
        means = x.mean((1, 2)).reshape(len(x), self.number_of_groups, -1).mean(2)
        return np.repeat(means, self.channels // self.number_of_groups, 1)[:, None, None]


NORMS = {"batch": BatchNorm, "instance": InstanceNorm, "group": GroupNorm}


def having(kind, **methods):
    """A subclass with those methods."""
    return type(kind.__name__, (kind,), methods)
