#include "node.h"

#include "image.h"
#include "padding.h"

namespace core {
namespace {

const char *class_of(const NodeSettings &settings, bool is_gradient) {
    const auto &names = settings.family->classes[settings.kind];
    return is_gradient ? names.second : names.first;
}

Ref<FilterNode> gradient_of(const Ref<FilterNode> &node, const Ref<ImageNode> &incoming) {
    if (node->forward || !class_of(node->settings, true))
        fail(MPSNN_ERROR_VALUE, node->title(), " has no gradient node; ",
             node->is_loss() ? "its result_image is the gradient already" : "only forward nodes have one");
    return std::make_shared<FilterNode>(node->settings, std::vector{incoming, node->image_for_gradient()},
                                        node);
}

// An image that stops the gradient leaves its producer without a gradient node (graph question 25).
Ref<FilterNode> next_to_differentiate(const ImageNode &image) {
    return image.producer && !image.stops_gradient ? image.producer->self() : nullptr;
}

} // namespace

Value Port::get(mpsnn_property property) {
    return property == MPSNN_PROPERTY_PRODUCER ? (producer ? producer->self() : nullptr)
                                               : Object::get(property);
}

Value ImageNode::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_FORMAT: return settings.format;
    case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY: return settings.is_temporary;
    case MPSNN_PROPERTY_EXPORT_FROM_GRAPH: return settings.is_exported;
    case MPSNN_PROPERTY_SYNCHRONIZE_RESOURCE: return settings.synchronize;
    case MPSNN_PROPERTY_STOP_GRADIENT: return stops_gradient;
    default: return Port::get(property);
    }
}

bool ImageNode::set(mpsnn_property property, const Value &value) {
    switch (property) {
    case MPSNN_PROPERTY_FORMAT:
        if (value.uint() != MPSNN_FORMAT_NONE)
            require_format(value.uint(), "format");
        settings.format = static_cast<uint32_t>(value.uint());
        return true;
    case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY: settings.is_temporary = value.uint(); return true;
    case MPSNN_PROPERTY_EXPORT_FROM_GRAPH: settings.is_exported = value.uint(); return true;
    case MPSNN_PROPERTY_SYNCHRONIZE_RESOURCE: settings.synchronize = value.uint(); return true;
    case MPSNN_PROPERTY_STOP_GRADIENT: stops_gradient = value.uint(); return true;
    default: return Port::set(property, value);
    }
}

FilterNode::FilterNode(NodeSettings given, std::vector<Ref<ImageNode>> its_sources,
                       Ref<FilterNode> its_forward)
    : Object(MPSNN_KIND_FILTER_NODE, class_of(given, its_forward != nullptr)), settings(std::move(given)),
      sources(std::move(its_sources)), forward(std::move(its_forward)) {
    result.settings.format = sources[0]->settings.format;
    if (!forward)
        state.emplace(settings.family->state_class, this);
}

// Freeing a long chain by recursion would overflow the stack, so the outermost destructor does it in a loop.
FilterNode::~FilterNode() {
    thread_local Objects *waiting = nullptr;
    Objects own;
    Objects &list = waiting ? *waiting : own;
    try {
        list.push_back(std::move(forward));
        for (Ref<ImageNode> &source : sources)
            list.push_back(std::move(source));
    } catch (const std::bad_alloc &) {
        // What could not be listed is freed as a member.
    }
    if (waiting)
        return;
    for (waiting = &own; !own.empty();) {
        const Ref<Object> last = std::move(own.back());
        own.pop_back();
    }
    waiting = nullptr;
}

Value FilterNode::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_RESULT_IMAGE: return result_image();
    case MPSNN_PROPERTY_RESULT_STATE: return is_loss() ? nullptr : state_node();
    case MPSNN_PROPERTY_INPUT_LABELS: return is_loss() ? state_node() : Value();
    case MPSNN_PROPERTY_SOURCE_IMAGE_NODES: return sources;
    case MPSNN_PROPERTY_SOURCE_STATE_NODES:
        return forward ? Objects{forward->state_node()} : is_loss() ? Objects{state_node()} : Objects{};
    case MPSNN_PROPERTY_PADDING: return settings.padding;
    default: {
        Value value = settings.family->get(settings, property);
        return value.held.index() ? value : Object::get(property);
    }
    }
}

bool FilterNode::set(mpsnn_property property, const Value &value) {
    switch (property) {
    case MPSNN_PROPERTY_PADDING:
        require_padding(value.uint());
        settings.padding = value.uint();
        return true;
    case MPSNN_PROPERTY_TRAINING_STYLE:
        require_range(value.uint(), 0, MPSNN_TRAINING_STYLE_UPDATE_DEVICE_GPU, "training_style");
        if (value.uint() == MPSNN_TRAINING_STYLE_UPDATE_DEVICE_CPU)
            fail(MPSNN_ERROR_UNSUPPORTED,
                 "training_style is UPDATE_DEVICE_CPU; use UPDATE_DEVICE_GPU or UPDATE_DEVICE_NONE");
        settings.training_style = static_cast<uint32_t>(value.uint());
        return true;
    case MPSNN_PROPERTY_ACCUMULATOR_PRECISION:
        require_range(value.uint(), 0, MPSNN_ACCUMULATOR_FLOAT, "accumulator_precision");
        settings.accumulator_precision = static_cast<uint32_t>(value.uint());
        return true;
    default: return Object::set(property, value);
    }
}

Ref<FilterNode> make_node(NodeSettings settings, mpsnn_image_node source_handle,
                          const mpsnn_gradient_inputs *gradient) {
    if (!gradient)
        return std::make_shared<FilterNode>(std::move(settings),
                                            std::vector{find<ImageNode>(source_handle, "source")}, nullptr);
    const std::vector sources{find<ImageNode>(gradient->source_gradient, "source_gradient"),
                              find<ImageNode>(source_handle, "source_image")};
    const auto forward = find<StateNode>(gradient->state, "gradient_state")->producer->self();
    const NodeSettings &other = forward->settings;
    // One neuron's state serves any other, since it holds nothing but sizes.
    const bool any_kind = settings.family->id == MPSNN_FAMILY_NEURON;
    require(other.family == settings.family && (any_kind || other.kind == settings.kind),
            "gradient_state comes from ", forward->title(), "; it must come from an ",
            class_of(settings, false));
    require(any_kind || settings.family->agree(settings.parameters, other.parameters),
            "its settings differ from those of the ", forward->title(),
            " that made gradient_state; pass the same ones");
    settings.padding = other.padding;
    if (!settings.weights)
        settings.weights = other.weights;
    return std::make_shared<FilterNode>(std::move(settings), sources, forward);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_image_node_create(mpsnn_image_node *node) {
    return create("MPSNNImageNode", node, [] { return std::make_shared<ImageNode>(nullptr); });
}

mpsnn_status mpsnn_node_gradient(mpsnn_filter_node forward, mpsnn_image_node source_gradient,
                                 mpsnn_filter_node *node) {
    return create("MPSNNFilterNode.gradient_filter", node, [&] {
        return gradient_of(find<FilterNode>(forward, "forward"), find<ImageNode>(source_gradient, "source"));
    });
}

mpsnn_status mpsnn_node_training_graph(mpsnn_filter_node last_handle, mpsnn_image_node source_gradient,
                                       mpsnn_gradient_handler handler, void *context, mpsnn_filter_node *ends,
                                       size_t capacity, size_t *count) {
    return call("MPSNNFilterNode.training_graph", [&] {
        const auto last = find<FilterNode>(last_handle, "last");
        Ref<ImageNode> incoming =
            source_gradient ? find<ImageNode>(source_gradient, "source_gradient") : last->result_image();
        require(!last->is_loss() || incoming.get() == &last->result,
                "source_gradient is another node's image; for ", last->title(),
                " it must be absent, or its own result_image");
        require_array(ends, capacity, "ends");
        // Every node has one source, so the walk is a chain with at most one end.
        Ref<FilterNode> end = last->is_loss() ? last : nullptr;
        Ref<FilterNode> node = next_to_differentiate(end ? *last->sources[0] : last->result);
        pointee(count, "count") = end || node;
        if (*count > capacity)
            return;
        for (; node; node = next_to_differentiate(*node->sources[0])) {
            end = gradient_of(node, incoming);
            if (handler) {
                const Loan gradient(end), forward(node), forward_source(node->sources[0]),
                    lent_incoming(incoming);
                run_callback("node_handler", [&] {
                    return handler(context, gradient, forward, forward_source, lent_incoming);
                });
            }
            incoming = end->result_image();
        }
        if (end)
            *ends = publish(end);
    });
}
