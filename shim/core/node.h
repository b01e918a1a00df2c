// Nodes are plain data in the core. A back end first hears of them when a graph is made.
#pragma once

#include "data_source.h"

namespace core {

class FilterNode;

// An image or a state node. One that belongs to a filter is a member of it, and keeps the whole filter alive.
class Port : public Object {
public:
    Port(uint32_t object_kind, const char *name, FilterNode *owner)
        : Object(object_kind, name), producer(owner) {}
    Value get(mpsnn_property property) override;

    FilterNode *const producer; // null for an input of the graph
};

class ImageNode final : public Port {
public:
    static constexpr const char *noun = "an MPSNNImageNode";

    explicit ImageNode(FilterNode *owner) : Port(MPSNN_KIND_IMAGE_NODE, "MPSNNImageNode", owner) {}
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    mpsnn_graph_image settings{MPSNN_FORMAT_NONE, false, true, false};
    bool stops_gradient = false;
};

class StateNode final : public Port {
public:
    static constexpr const char *noun = "an MPSNNStateNode";

    StateNode(const char *name, FilterNode *owner) : Port(MPSNN_KIND_STATE_NODE, name, owner) {}
};

struct Family;

// What a forward node and its gradient node have in common.
struct NodeSettings {
    const Family *family;
    uint32_t kind = 0;
    mpsnn_op_parameters parameters{};
    Ref<const std::vector<float>> slopes{}; // what parameters.neuron points to
    Ref<DataSource> weights{};
    uint64_t padding = MPSNN_PADDING_SIZE_SAME;
    uint32_t training_style = MPSNN_TRAINING_STYLE_UPDATE_DEVICE_GPU;
    uint32_t accumulator_precision = MPSNN_ACCUMULATOR_FLOAT;
};

// A forward operation's result, and where its window lies.
struct Placement {
    mpsnn_size size;
    mpsnn_geometry geometry;
};

// All that the core knows of one family of nodes; see families.cpp.
struct Family {
    mpsnn_family id;
    // Apple's class for each kind, forward and gradient. A family without gradient nodes has null there.
    std::vector<std::pair<const char *, const char *>> classes;
    const char *state_class;
    bool gradient_reads_result; // instead of the forward source
    Value (*get)(const NodeSettings &settings, mpsnn_property property);
    bool (*agree)(const mpsnn_op_parameters &a, const mpsnn_op_parameters &b);
    // `layer` is null for a family without weights.
    Placement (*place)(const NodeSettings &settings, const LayerForm *layer, const mpsnn_size &source);
};

class FilterNode final : public Object {
public:
    static constexpr const char *noun = "an MPSNNFilterNode";

    // A gradient node, if `its_forward` is given.
    FilterNode(NodeSettings given, std::vector<Ref<ImageNode>> its_sources, Ref<FilterNode> its_forward);
    ~FilterNode() override;
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    Ref<FilterNode> self() { return std::static_pointer_cast<FilterNode>(shared_from_this()); }
    Ref<ImageNode> result_image() { return {self(), &result}; }
    Ref<StateNode> state_node() { return state ? Ref<StateNode>(self(), &*state) : nullptr; }
    bool is_loss() const { return settings.family->id == MPSNN_FAMILY_LOSS; }
    // The forward image that its gradient node reads.
    Ref<ImageNode> image_for_gradient() {
        return settings.family->gradient_reads_result ? result_image() : sources[0];
    }

    NodeSettings settings;
    std::vector<Ref<ImageNode>> sources;
    Ref<FilterNode> forward;
    ImageNode result{this};
    std::optional<StateNode> state; // what a forward node leaves for its gradient, or a loss's labels
};

// A family's node from a constructor's arguments.
Ref<FilterNode> make_node(NodeSettings settings, mpsnn_image_node source,
                          const mpsnn_gradient_inputs *gradient);

} // namespace core
