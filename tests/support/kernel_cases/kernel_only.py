"""Cases that no node can run: other kernels, and settings that only a kernel has."""

import numpy as np
import reference
from node_cases import filters, normalizations, shapes
from node_cases.case import Case, pair
from reference import SAME, Custom, Windows

import pympsnn as mps

from .case import KernelCase, Reading, Whole, along, batch, gather

PAIR = ("primary", "secondary")


class KernelOnly(Case):
    has_node = has_gradient = False


class PaddedAverage(filters.Pooling):
    """Under CLAMP, the zeros within `zero_pad_size` of the edge count."""

    has_node = False

    def formula(self, x):
        kernel = pair(self.settings, "kernel_height", "kernel_width")
        stride = pair(self.settings, "stride_in_pixels_y", "stride_in_pixels_x")
        pads, method = pair(self.settings, "zero_pad_size_y", "zero_pad_size_x", 0), self.settings.get("padding_policy")
        sums = Windows(x.shape, kernel, stride, (1, 1), method or SAME).take(x, repeat_edge=False).sum((3, 4))
        if (method.edge if method else self.settings.get("edge_mode")) == "ZERO":
            return sums / np.prod(kernel)
        counts = []
        for axis, n in enumerate(x.shape[1:3]):
            taps = reference.positions(n, kernel[axis], stride[axis], 1, method or SAME, axis)
            counts.append(((taps >= -pads[axis]) & (taps < n + pads[axis])).sum(1))
        return sums / np.maximum(np.outer(*counts), 1)[..., None]


def local_normalization(kind, x, method, settings):
    get, kernel = settings.get, pair(settings, "kernel_height", "kernel_width")
    taps = Windows(x.shape, kernel, (1, 1), (1, 1), method).take(x, repeat_edge=method.edge == "CLAMP")
    centre, mean, squares = taps[:, :, :, kernel[0] // 2, kernel[1] // 2], taps.mean((3, 4)), (taps**2).mean((3, 4))
    if kind == "Spatial":
        return centre / (get("delta", 1) + get("alpha", 1) * squares) ** get("beta", 5)
    divisor = (get("delta", 1 / 1024) + get("alpha", 1) * (squares - mean**2)) ** get("beta", 0.5)
    return get("pm", 0) + get("ps", 1) * (centre - get("p0", 1) * mean) / divisor


class EdgedNormalization(filters.LocalNormalization):
    has_node = False

    def formula(self, x):
        method = Custom(x.shape[1:3], (0, 0), self.settings.get("edge_mode", "ZERO"))
        return local_normalization(self.kind, x, method, self.settings)


class FusedNormalization(normalizations.Normalization):
    has_node = False

    def normalize(self, is_measured, **arrays):
        y = super().normalize(is_measured, **arrays)
        return reference.neuron(y, *reference.some_neuron(self.settings["fused_neuron_descriptor"], y.shape[3]))


class Threshold(filters.Arithmetic):
    has_node = False

    def formula(self, primary, secondary):
        is_near = np.abs(primary - secondary) <= self.settings.get("threshold", 1e-5)
        return 1.0 * (is_near == (self.settings.get("comparison_type", "EQUAL") == "EQUAL"))


class FilledPad(shapes.Pad):
    has_node = False

    def formula(self, x):
        plain = self.but(self.settings | {"edge_mode": "ZERO"})
        padded, is_source = (shapes.Pad.formula(plain, each) for each in (x, np.ones_like(x)))
        return np.where(is_source, padded, self.settings["fill_value_array"][: padded.shape[3]])


class Slice(KernelOnly):
    def formula(self, x):
        return x


class Resize(KernelOnly):
    def weights(self, n, count):
        step = (n - 1) / max(count - 1, 1) if self.settings["align_corners"] else n / count
        return shapes.tent(np.arange(count)[:, None] * step - np.arange(n))

    def formula(self, x):
        sizes = pair(self.settings, "resize_height", "resize_width")
        return shapes.resample(x, *map(self.weights, x.shape[1:3], sizes))


class Crop(KernelOnly):
    """`regions` has x, y, width and height for each. The result is (batch, region, row, column, channel)."""

    @staticmethod
    def weights(n, count, start, extent):
        positions = (start + extent * (np.arange(count) / (count - 1) if count > 1 else np.array([0.5]))) * (n - 1)
        return shapes.tent(positions[:, None] - np.arange(n)) * ((positions >= 0) & (positions <= n - 1))[:, None]

    def formula(self, x):
        (rows, columns), (down, across) = x.shape[1:3], pair(self.settings, "resize_height", "resize_width")
        parts = [
            shapes.resample(x, self.weights(rows, down, top, height), self.weights(columns, across, left, width))
            for left, top, width, height in self.settings["regions"]
        ]
        return np.stack(parts, 1)


class CropKernel(KernelCase):
    def arguments(self, arrays):
        regions = [
            mps.MPSRegion((x, y, 0), (width, height, 0)) for x, y, width, height in self.node_case.settings["regions"]
        ]
        return {"regions": regions, "number_of_regions": len(regions)}

    def result(self, device, arrays):
        kernel, x = self.kernel(device, arrays), arrays["x"]
        with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
            made = [kernel.encode(commands, image) for image in batch(device, x)]
        return np.stack([each.numpy().reshape(-1, each.height, each.width, x.shape[3]) for each in made])


def bilinear(x, down, across, edge):
    """Samples each image bilinearly at its own coordinates. `down` and `across` are shaped (batch, row, column)."""
    total, images = 0, np.arange(len(x))[:, None, None]
    for row in (np.floor(down), np.floor(down) + 1):
        for column in (np.floor(across), np.floor(across) + 1):
            rows, columns = row.clip(0, x.shape[1] - 1), column.clip(0, x.shape[2] - 1)
            exists = ((rows == row) & (columns == column)) | (edge == "CLAMP")
            share = exists * shapes.tent(down - row) * shapes.tent(across - column)
            total = total + share[..., None] * x[images, rows.astype(int), columns.astype(int)]
    return total


class GridSample(KernelOnly):
    def arrays(self):
        count, height, width, _ = self.shape
        grid = self.rng("grid").uniform(-2, [width + 1, height + 1], (count, height, width, 2))
        return {"primary": self.normal("x", self.shape), "secondary": grid.astype("f")}

    def sample(self, x, grid, reading):
        pixels = np.indices(grid.shape[1:3]) * (not self.settings.get("use_grid_value_as_input_coordinate", True))
        down, across = (grid[..., 1 - axis] + pixels[axis] + reading.offset[axis] for axis in (0, 1))
        return bilinear(x, down, across, reading.edge)

    def formula(self, primary, secondary):
        return self.sample(primary, secondary, Reading(edge=self.settings.get("primary_edge_mode", "ZERO")))


class GridSampleKernel(KernelCase):
    sources = PAIR

    def model(self, view, origin, primary, secondary):
        grid = gather(secondary, view.size, view.readings["secondary"])
        return self.node_case.sample(primary, grid, view.readings["primary"])


class Paired(KernelOnly):
    def arrays(self):
        arrays = {name: self.normal(name, self.shape) for name in PAIR}
        arrays["secondary"] *= self.rng("zeros").random(self.shape) < 0.6
        arrays["secondary"][0, 1, 1] = 0
        return arrays

    def formula(self, **arrays):
        for name in PAIR:
            if region := self.settings.get(f"{name}_source_clip_rect"):
                (left, top, _), (width, height, _) = region
                arrays[name] = arrays[name][:, top : top + height, left : left + width]
        return self.combine(**arrays)


class Weighted(Paired):
    def combine(self, primary, secondary):
        total = (primary * secondary).sum(3, keepdims=True)
        if self.settings.get("do_weighted_sum_by_non_zero_weights"):
            return total / np.maximum((secondary != 0).sum(3, keepdims=True), 1)
        return total / primary.shape[3] if self.name.endswith("Mean") else total


class Correlation(Paired):
    def combine(self, primary, secondary):
        (height, width), get = primary.shape[1:3], self.settings.get
        edge, products = get("secondary_edge_mode", "ZERO"), []
        for n in range(-get("window_in_y"), get("window_in_y") + 1):
            rows = along(secondary, 1, np.arange(height) + n * get("stride_in_y"), edge)
            for m in range(-get("window_in_x"), get("window_in_x") + 1):
                products.append((primary * along(rows, 2, np.arange(width) + m * get("stride_in_x"), edge)).sum(3))
        return np.stack(products, 3)


class PairedKernel(Whole):
    sources, offsets = PAIR, "ignored"

    def model(self, view, origin, **arrays):
        edge = {"secondary_edge_mode": view.readings["secondary"].edge}
        return self.node_case.but(self.node_case.settings | edge).formula(**arrays)[:, : view.size[0], : view.size[1]]
