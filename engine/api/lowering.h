// Turns one use of a kernel into an operation of the kind that graphs have, on cutouts of its sources. It
// knows nothing of devices.
#pragma once

#include "ops/gather_map.h"
#include "ops/weights.h"

#include <optional>
#include <string>

namespace engine {

struct Lowering {
    // `layer` is the kernel's, if it has one.
    Lowering(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer);

    // Of the operation's sources, and then of its result.
    std::vector<mpsnn_image_shape> shapes() const;
    // Uses with equal keys can share a program. Where the cutouts lie is no part of it, nor is the factor.
    std::string key() const;

    struct Source {
        uint64_t first_channel; // where the cutout's channels are counted from
        GatherMap gather_map;
        bool is_read = true; // else only its size matters
    };

    mpsnn_op op; // its pointers are the encode's
    mpsnn_geometry geometry{};
    float factor = 0;
    size_t batch;                // the images that the operation does
    std::vector<Source> sources; // the first few of the encode's
    mpsnn_image_shape result{};  // of the operation
    bool writes_result = true;

    // A forward kernel takes this from the result, for its clip. A gradient goes back through both of the
    // forward kernel's cutouts: `incoming` is that one, and `outgoing` that of the source. Whole ones are
    // left out.
    std::optional<GatherMap> incoming, outgoing;
    uint64_t skipped_channels = 0; // of the clip, before those that `outgoing` counts

private:
    void lower_forward(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer);
    void lower_gradient(const mpsnn_kernel_invocation &call, const mpsnn_kernel_invocation &forward,
                        const LayerWeights *layer);
    void canonicalize(const mpsnn_kernel_encoding &encoding);
};

} // namespace engine
