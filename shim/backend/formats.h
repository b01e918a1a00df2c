/* How images store their elements. Shared by the core and both back ends. */
#ifndef MPSNN_FORMATS_H
#define MPSNN_FORMATS_H

#include "mpsnn.h"
#include <string.h>

/* Marks a function that the engine's CUDA kernels call too. */
#ifdef __CUDACC__
#define MPSNN_HOST_DEVICE __host__ __device__
#else
#define MPSNN_HOST_DEVICE
#endif

/* The number of slices that hold this many channels. A slice is one RGBA texture layer, so four channels. */
MPSNN_HOST_DEVICE static inline uint64_t mpsnn_slices(uint64_t channels) { return (channels + 3) / 4; }

MPSNN_HOST_DEVICE static inline size_t mpsnn_element_bytes(uint32_t format) {
    return format == MPSNN_FORMAT_UNORM8 ? 1 : format == MPSNN_FORMAT_FLOAT32 ? 4 : 2;
}

MPSNN_HOST_DEVICE static inline float mpsnn_from_half(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFu;
    const uint32_t bits = (magnitude << 13) + (magnitude >= 0x7C00u ? 0x70000000u : 0x38000000u);
    float value;
    memcpy(&value, &bits, sizeof value);
    if (magnitude < 0x400u)
        value = (float)magnitude * 0x1p-24f;
    return half & 0x8000u ? -value : value;
}

#endif
