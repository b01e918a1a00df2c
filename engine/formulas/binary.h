// The binarization, scales and biases that surround a binary convolution's sums.
#pragma once

#include "backend.h"
#include "formats.h"

#include <vector>

namespace engine {

// Per-channel scales and biases: the node's own if it has them, and otherwise the defaults.
struct BinaryTerms {
    BinaryTerms(const mpsnn_op &op, size_t inputs, size_t outputs)
        : uses_layers_biases(!op.parameters.binary.has_terms) {
        const mpsnn_binary_convolution &settings = op.parameters.binary;
        const auto terms_of = [&](size_t which, size_t channels, float otherwise) {
            const float *values = settings.has_terms ? op.arrays[which].values : nullptr;
            return values ? std::vector<float>(values, values + channels)
                          : std::vector<float>(channels, otherwise);
        };
        input_biases = terms_of(MPSNN_INPUT_BIASES, inputs, 0);
        input_scales = terms_of(MPSNN_INPUT_SCALES, inputs, 1);
        output_scales = terms_of(MPSNN_OUTPUT_SCALES, outputs, settings.has_terms ? 1 : settings.scale);
    }

    std::vector<float> input_biases, input_scales, output_scales;
    bool uses_layers_biases; // the output biases come from the data source, not from the node
};

MPSNN_HOST_DEVICE inline float binarized(uint32_t type, float value) {
    if (type == MPSNN_BINARY_CONVOLUTION_TYPE_BINARY_WEIGHTS)
        return value;
    return value < 0 ? (type == MPSNN_BINARY_CONVOLUTION_TYPE_XNOR ? -1 : 0) : 1;
}

} // namespace engine
