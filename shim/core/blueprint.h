// The nodes that a graph's results depend on, copied into the flat lists that a back end takes.
#pragma once

#include "node.h"

namespace core {

class Blueprint {
public:
    struct Op {
        mpsnn_op flat; // `sources` and `label` are filled in by description()
        NodeSettings settings;
        std::vector<uint32_t> sources;
        std::string title;
        Text label;
    };

    // An image that an encode returns beside the result.
    struct Intermediate {
        Ref<ImageNode> node;
        bool is_source;
        uint32_t index; // in `sources` or in `outputs`
    };

    struct Shapes {
        std::vector<mpsnn_image_shape> images;
        std::vector<mpsnn_geometry> geometries;
    };

    using Layers = std::vector<Ref<const LoadedLayer>>;

    Blueprint(const std::vector<Ref<ImageNode>> &result_nodes, std::vector<uint8_t> needed);

    // Drops the lock. The first load fixes each layer's form, and a later one must keep it.
    Layers load_layers();
    mpsnn_graph_description description(const std::vector<mpsnn_layer> &layers,
                                        std::vector<mpsnn_op> &flat_ops) const;
    // Fails, naming the node, where a shape does not fit.
    Shapes infer(const std::vector<mpsnn_image_shape> &source_shapes, uint32_t format) const;

    std::vector<Op> ops;
    std::vector<mpsnn_graph_image> images;
    std::vector<uint32_t> sources, results, outputs;
    std::vector<uint8_t> results_needed;
    std::vector<uint32_t> losses; // the operation that reads each source state
    std::vector<LayerForm> forms;
    std::vector<Intermediate> intermediates;
    std::vector<Ref<ImageNode>> source_nodes;
    std::vector<Ref<StateNode>> state_nodes;
    Ref<ImageNode> result_node;

private:
    class Walk;
    void keep_losses();
    void require_form(const Op &op, const LayerForm &form) const;

    std::vector<uint32_t> layer_ops_; // the operation that owns each layer
};

} // namespace core
