// Nodes are plain data in the core. A back end first hears of them when a graph is made.
#pragma once

#include "ops/family.h"

namespace core {

class FilterNode;

// An image or a state node. One that belongs to a filter is a member of it, and keeps the whole filter alive.
class ValueNode : public Object {
public:
    struct Export {
        bool is_wanted = false, synchronizes = false;
    };

    ValueNode(uint32_t object_kind, const char *name, FilterNode *owner)
        : Object(object_kind, name), producer(owner) {}
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    FilterNode *const producer; // null for an input of the graph
    Export exporting;
};

// What makes the images that an encode returns.
struct Allocation {
    bool is_temporary;
    Callback<mpsnn_allocator> custom{};

    Value get(mpsnn_property property) const;
};

class ImageNode final : public ValueNode {
public:
    static constexpr const char *expected_type = "an MPSNNImageNode";

    explicit ImageNode(FilterNode *owner) : ValueNode(MPSNN_KIND_IMAGE_NODE, "MPSNNImageNode", owner) {}
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    uint32_t format = MPSNN_FORMAT_NONE;
    Allocation allocation{true};
    bool stops_gradient = false;
};

class StateNode final : public ValueNode {
public:
    static constexpr const char *expected_type = "an MPSNNStateNode";

    StateNode(const char *name, FilterNode *owner) : ValueNode(MPSNN_KIND_STATE_NODE, name, owner) {}

    bool has_had_reader = false; // in any graph or none, which is what Apple's batch normalization goes by
};

using ImageNodes = std::vector<Ref<ImageNode>>;

class FilterNode final : public Object {
public:
    static constexpr const char *expected_type = "an MPSNNFilterNode";

    // A gradient node, if it is for an operand. `its_forward` is the node whose state it reads.
    FilterNode(NodeSettings given, ImageNodes its_sources, Ref<FilterNode> its_forward = nullptr,
               std::optional<uint32_t> its_operand = {});
    ~FilterNode() override;
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    Ref<FilterNode> self() { return std::static_pointer_cast<FilterNode>(shared_from_this()); }
    Ref<ImageNode> result_image() { return {self(), &result}; }
    Ref<StateNode> state_node() { return state ? Ref<StateNode>(self(), &*state) : nullptr; }
    bool is_gradient() const { return operand.has_value(); }
    bool takes_labels() const { return settings.family->takes_labels; }
    // How many of its sources, from the first on, can have a gradient.
    size_t operands() const { return settings.is(MPSNN_FAMILY_FORWARD_LOSS) ? 2 : sources.size(); }
    // The sources of its gradient node.
    ImageNodes sources_of_gradient(const Ref<ImageNode> &incoming, size_t for_operand);

    NodeSettings settings;
    ImageNodes sources;
    Ref<FilterNode> forward;
    const std::optional<uint32_t> operand;
    ImageNode result{this};
    std::optional<StateNode> state; // what a forward node leaves for its gradient, or a loss's labels
};

} // namespace core
