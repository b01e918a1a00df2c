"""Random placements of a kernel (offsets, clip rectangles and channel ranges), and the images that they need."""

from typing import NamedTuple

import numpy as np

import pympsnn as mps

from .case import Reading, View, batch

UNTOUCHED = 77  # what fills a destination, and what surrounds the values that are to be read
EVERYTHING = 2**64 - 1


def surrounded(values, before, after, axis=3):
    margins = [(before, after) if each == axis else (0, 0) for each in range(4)]
    return np.pad(values, margins, constant_values=UNTOUCHED)


def several(device, values):
    """One MPSImage that holds the whole batch."""
    count, height, width, channels = values.shape
    descriptor = mps.MPSImageDescriptor(mps.MPSImageFeatureChannelFormat.FLOAT32, width, height, channels, count)
    image = mps.MPSImage(device, descriptor)
    for index, each in enumerate(values):
        image.write_bytes(np.ascontiguousarray(each, "f"), image_index=index)
    return image


class Target(NamedTuple):
    """A clip rectangle and the margins round it in a destination. Triples are (rows, columns, channels)."""

    size: tuple
    before: tuple
    after: tuple
    overhang: int | None  # how far the clip extends beyond an edge that it touches; None means no clip

    @classmethod
    def draw(cls, rng, size, *, spare_channels=True, may_overhang=True):
        before = (*rng.choice([0, 0, 1, 3], 2).tolist(), int(rng.choice([0, 4, 8])))
        after = (*rng.choice([0, 0, 1, 2], 2).tolist(), int(rng.choice([0, 1, 6])) * spare_channels)
        return cls(size, before, after, int(rng.choice([0, 2, 2**40])) * may_overhang)

    def without_clip(self, size):
        return Target(size, (0, 0, self.before[2]), (0, 0, self.after[2]), None)

    def apply(self, kernel, first_image=0, images=EVERYTHING):
        kernel.destination_feature_channel_offset = self.before[2]
        if self.overhang is None:
            return
        height, width = (n + self.overhang * (not after) for n, after in zip(self.size, self.after, strict=False))
        kernel.clip_rect = ((self.before[1], self.before[0], first_image), (width, height, images))

    def blank(self, count, channels, dtype="f"):
        return np.full((count, *np.sum([self.before, (*self.size, channels), self.after], 0)), UNTOUCHED, dtype)

    def written(self, destination, shape):
        """Where a kernel reads and writes. `channels` has the unread channels before and after each source."""
        window = (slice(None), *(slice(start, start + n) for start, n in zip(self.before, shape[1:], strict=True)))
        rest = destination.copy()
        rest[window] = UNTOUCHED
        np.testing.assert_array_equal(rest, UNTOUCHED)
        return destination[window]


class Placement(NamedTuple):
    """Where a kernel reads and writes. `channels` counts each source's unread channels before and after the rest."""

    view: View
    channels: dict
    target: Target

    @classmethod
    def draw(cls, rng, case):
        def offset():
            reach = int(rng.choice([0, 1, 3, 3, 9])) * (case.offsets != "refused")
            return tuple(rng.integers(-reach, reach + 1, 2).tolist())

        size = case.required_clip or tuple(rng.integers(1, case.largest_clip, endpoint=True).tolist())
        readings = {name: Reading(offset(), str(rng.choice(case.edges))) for name in case.sources}
        channels = {name: (case.channel_step * int(rng.integers(3)), int(rng.choice([0, 3]))) for name in case.sources}
        if not case.channel_step:
            channels = dict.fromkeys(case.sources, (0, 0))
        target = Target.draw(rng, size, spare_channels=case.spare_channels, may_overhang=not case.required_clip)
        if not case.has_clip:
            size = case.node_case.formula(**case.arrays()).shape[1:3]
            target = target.without_clip(size)
        return cls(View(size, readings, offset() if "Transpose" in case.name else (0, 0)), channels, target)

    def apply(self, case, kernel, arrays, first_image=0):
        self.target.apply(kernel)
        for name, ((y, x), edge) in self.view.readings.items():
            before, after = self.channels[name]
            is_limited = after and not case.has_weights
            settings = {
                "offset": (x, y, first_image),
                "edge_mode": mps.MPSImageEdgeMode[edge],
                "source_feature_channel_offset": before,
                "source_feature_channel_max_count": arrays[name].shape[3] if is_limited else EVERYTHING,
            }
            for key, value in settings.items():
                setattr(kernel, key if name == "x" else f"{name}_{key}", value)
        if "Transpose" in case.name:
            kernel.kernel_offset_y, kernel.kernel_offset_x = self.view.kernel_offset
        return kernel

    def sources(self, arrays):
        return {name: surrounded(arrays[name], *margins) for name, margins in self.channels.items()}

    def images(self, device, arrays):
        return {name: batch(device, values) for name, values in self.sources(arrays).items()}
