// mpsnn_node_create(), and the shorter constructors that fill in its description for common families.
#include "nodes/node.h"

#include <algorithm>

using namespace core;

namespace {

ImageNodes sources_of(const mpsnn_node &d, const Family &family, const mpsnn_image_node *handles,
                      size_t count) {
    require_array(handles, count, "sources");
    const bool reads_all = !d.is_gradient || family.id == MPSNN_FAMILY_FORWARD_LOSS;
    const size_t first = d.is_gradient ? 1 : 0, fewest = first + (reads_all ? family.min_sources : 1),
                 most = first + (reads_all ? family.max_sources : 1);
    require(count >= fewest && count <= most, "sources has ", count, " images; it must have ",
            fewest == most ? text(most) : text("from ", fewest, " to ", most));
    ImageNodes sources;
    for (size_t i = 0; i < count; i++)
        sources.push_back(find<ImageNode>(handles[i], !d.is_gradient ? "source"
                                                      : i == 0       ? "source_gradient"
                                                                     : "source_image"));
    return sources;
}

Ref<FilterNode> forward_node(NodeSettings settings, ImageNodes sources, const mpsnn_node &d) {
    require(d.operand == 0, "operand is ", d.operand, "; only a gradient node has one");
    require(!d.state || settings.is(MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE),
            "state is given; only a gradient node or a transposed convolution takes one");
    const auto reversed =
        d.state ? find<StateNode>(d.state, "convolution_gradient_state")->producer->self() : nullptr;
    if (reversed)
        require(reversed->settings.is(MPSNN_FAMILY_CONVOLUTION) &&
                    reversed->settings.kind != MPSNN_CONVOLUTION_TRANSPOSE,
                "convolution_gradient_state comes from ", reversed->title(),
                "; it must come from an MPSCNNConvolutionNode");
    return std::make_shared<FilterNode>(std::move(settings), std::move(sources), reversed);
}

// Checks a gradient node against the forward node whose state it reads, and copies that node's settings.
void inherit(NodeSettings &settings, const FilterNode &forward) {
    const Family &family = *settings.family;
    const NodeSettings &other = forward.settings;
    require(is_state_compatible(other, family.id, settings.kind), "gradient_state comes from ",
            forward.title(), "; it must come from an ", family.node_classes[settings.kind].forward);
    require(!family.parameters_match || family.parameters_match(settings.parameters, other.parameters),
            "its settings differ from those of the ", forward.title(),
            " that made gradient_state; pass the same ones");
    require(family.id != MPSNN_FAMILY_NORMALIZATION || !settings.weights || settings.weights == other.weights,
            "data_source is not that of ", forward.title(), "; leave it out");
    if (!family.gradient_has_own_parameters)
        settings.parameters = other.parameters;
    settings.padding = other.padding;
    settings.custom_padding = other.custom_padding;
    settings.training_style = other.training_style;
    if (!settings.weights)
        settings.weights = other.weights;
}

Ref<FilterNode> gradient_node(NodeSettings settings, ImageNodes sources, const mpsnn_node &d) {
    uint32_t operand = d.operand;
    if (!d.state && settings.is(MPSNN_FAMILY_FORWARD_LOSS)) {
        require_range(operand, 0, 1, "operand");
        return std::make_shared<FilterNode>(std::move(settings), std::move(sources), nullptr, operand);
    }
    const auto forward = find<StateNode>(d.state, "gradient_state")->producer->self();
    inherit(settings, *forward);
    const auto own = std::find(forward->sources.begin(), forward->sources.end(), sources[1]);
    if (operand == UINT32_MAX && settings.is(MPSNN_FAMILY_CONCATENATION)) {
        require(own != forward->sources.end(), "source_image is no source of the ", forward->title(),
                " that made gradient_state; it must be one");
        operand = static_cast<uint32_t>(own - forward->sources.begin());
    }
    require_range(operand, 0, forward->operands() - 1, "operand");
    // Apple's header does not say which operand source_image should be, so either is accepted.
    if (settings.is(MPSNN_FAMILY_ARITHMETIC) && own != forward->sources.end())
        sources = forward->sources_of_gradient(sources[0], operand);
    return std::make_shared<FilterNode>(std::move(settings), std::move(sources), forward, operand);
}

// `complete` fills in the rest of the description. It runs late, so that its errors name the node's class.
template <class Complete>
Ref<FilterNode> make_node(mpsnn_node d, const mpsnn_image_node *handles, size_t count,
                          const Complete &complete) {
    const Family &family = family_of(d.family);
    require(!family.node_classes.empty(), "family is ", d.family,
            ", which has no nodes; make it with mpsnn_image_kernel_create()");
    require_range(d.kind, 0, family.node_classes.size() - 1, "the node's kind or type");
    const Classes &classes = family.node_classes[d.kind];
    require(classes.forward, "kind is ", d.kind, "; it must name one of Apple's nodes");
    const ErrorContext error_context(d.is_gradient && classes.gradient ? classes.gradient : classes.forward);
    require(!d.is_gradient || classes.gradient, "a gradient node is asked for; this kind of node has none");
    require_zeros(d.reserved);
    complete(d);
    NodeSettings settings = settings_of(d, false);
    return (d.is_gradient ? gradient_node : forward_node)(std::move(settings),
                                                          sources_of(d, family, handles, count), d);
}

template <class Complete>
mpsnn_status create_node(mpsnn_family family, uint32_t kind, mpsnn_image_node source,
                         const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node,
                         const Complete &complete) {
    return create("MPSNNFilterNode", node, [&] {
        mpsnn_node d{};
        d.family = family;
        d.kind = kind;
        d.is_gradient = gradient != nullptr;
        d.state = gradient ? gradient->state : 0;
        const mpsnn_image_node sources[] = {gradient ? gradient->source_gradient : source, source};
        return make_node(d, sources, gradient ? 2 : 1, complete);
    });
}

} // namespace

mpsnn_status mpsnn_node_create(const mpsnn_node *description, const mpsnn_image_node *sources, size_t count,
                               mpsnn_filter_node *node) {
    return create("MPSNNFilterNode", node, [&] {
        return make_node(pointee(description, "description"), sources, count, [](mpsnn_node &) {});
    });
}

mpsnn_status mpsnn_node_describe(mpsnn_filter_node handle, mpsnn_node *description) {
    return call("MPSNNFilterNode", [&] {
        const auto node = find<FilterNode>(handle, "node");
        const NodeSettings &s = node->settings;
        pointee(description, "description");
        reserve_handles(2);
        *description = description_of(s, node->operand);
        description->weights = publish(s.weights);
        description->state = publish(node->forward ? node->forward->state_node() : nullptr);
    });
}

mpsnn_status mpsnn_convolution_node_create(uint32_t kind, mpsnn_image_node source, mpsnn_data_source weights,
                                           const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(MPSNN_FAMILY_CONVOLUTION, kind, source, gradient, node, [&](mpsnn_node &d) {
        require(kind < MPSNN_CONVOLUTION_BINARY, "kind is ", kind,
                "; make a binary convolution with mpsnn_node_create()");
        d.weights = weights;
    });
}

mpsnn_status mpsnn_neuron_node_create(mpsnn_image_node source, const mpsnn_neuron *neuron,
                                      const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(MPSNN_FAMILY_NEURON, neuron ? neuron->type : 0, source, gradient, node,
                       [&](mpsnn_node &d) { d.parameters.neuron = pointee(neuron, "neuron"); });
}

mpsnn_status mpsnn_pooling_node_create(uint32_t kind, mpsnn_image_node source, const mpsnn_window *window,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(MPSNN_FAMILY_POOLING, kind, source, gradient, node,
                       [&](mpsnn_node &d) { d.parameters.pooling = pointee(window, "window"); });
}

mpsnn_status mpsnn_dropout_node_create(mpsnn_image_node source, const mpsnn_dropout *dropout,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(MPSNN_FAMILY_DROPOUT, 0, source, gradient, node,
                       [&](mpsnn_node &d) { d.parameters.dropout = pointee(dropout, "dropout"); });
}

mpsnn_status mpsnn_soft_max_node_create(uint32_t kind, mpsnn_image_node source,
                                        const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(MPSNN_FAMILY_SOFT_MAX, kind, source, gradient, node, [](mpsnn_node &) {});
}

mpsnn_status mpsnn_loss_node_create(mpsnn_image_node source, const mpsnn_loss *loss,
                                    mpsnn_filter_node *node) {
    return create_node(MPSNN_FAMILY_LOSS, 0, source, nullptr, node,
                       [&](mpsnn_node &d) { d.parameters.loss = pointee(loss, "loss_descriptor"); });
}
