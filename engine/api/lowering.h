// Lowers one call of a stand-alone kernel to a graph operation between gather maps. It is device independent.
#pragma once

#include "ops/gather_map.h"
#include "ops/weights.h"

#include <optional>
#include <string>

namespace engine {

struct Lowering {
    // `layer` is null for a kernel without weights.
    Lowering(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer);

    // The shapes of the operation's sources, followed by the shape of its result.
    std::vector<mpsnn_image_shape> shapes() const;
    // Calls with equal keys can share a program. The key omits the factor and the gather maps' offsets.
    std::string key() const;

    struct Source {
        uint64_t first_channel; // the gather map counts channels from here
        GatherMap gather_map;
        bool is_read = true; // if false, only the size matters
    };

    mpsnn_op op; // its pointers are valid only during the encode
    mpsnn_geometry geometry{};
    float factor = 0;
    size_t batch;                // the number of images that the operation processes
    std::vector<Source> sources; // a prefix of the encode's sources
    mpsnn_image_shape result{};  // the operation's result, before `outgoing`
    bool writes_result = true;

    // A forward kernel gathers its clip from the result with `outgoing`. A gradient scatter-adds through both
    // forward maps: `incoming` is the result's, and `outgoing` the source's. Identity maps are omitted.
    std::optional<GatherMap> incoming, outgoing;
    uint64_t skipped_channels = 0; // the clip's channels before the first that `outgoing` maps

private:
    void lower_forward(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer);
    void lower_gradient(const mpsnn_kernel_invocation &call, const mpsnn_kernel_invocation &forward,
                        const LayerWeights *layer);
    void canonicalize(const mpsnn_kernel_encoding &encoding);
};

} // namespace engine
