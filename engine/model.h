// A graph's own copy of its description, and the weights in use.
#pragma once

#include "memory.h"

#include <vector>

namespace engine {

struct Layer {
    mpsnn_convolution convolution;
    bool keeps_float32;
    bool is_trained = false;
    size_t weight_count;
    std::shared_ptr<Memory> weights, biases; // `biases` may be null
    uint64_t version = 1;                    // rises whenever the weights change
};

struct Op : mpsnn_op {
    std::shared_ptr<Memory> weight_gradient, bias_gradient; // of an operation that updates
};

class Model {
public:
    explicit Model(const mpsnn_graph_description &description);
    Model(const Model &) = delete;
    Model &operator=(const Model &) = delete;

    std::vector<Op> ops;
    std::vector<Layer> layers;
    std::vector<mpsnn_graph_image> images;
    std::vector<uint32_t> sources, outputs;
    uint32_t first_result, state_count;

private:
    // What the pointers inside `ops` and `layers` refer to.
    std::vector<std::vector<uint32_t>> source_lists_;
    std::vector<std::vector<float>> slope_lists_;
};

} // namespace engine
