// Each family of nodes: Apple's classes, its properties, its shape rule and its constructor.
#include "node.h"
#include "padding.h"

using namespace core;

namespace {

constexpr const char *gradient_state = "MPSNNGradientStateNode";

Value no_properties(const NodeSettings &, mpsnn_property) { return {}; }
bool always_agree(const mpsnn_op_parameters &, const mpsnn_op_parameters &) { return true; }
Placement keeps_size(const NodeSettings &, const LayerForm *, const mpsnn_size &source) {
    return {source, {}};
}

// The guard of a constructor. `fill` checks its own arguments and completes the settings.
template <class Fill>
mpsnn_status create_node(const Family &(*family)(), uint32_t kind, mpsnn_image_node source,
                         const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node, Fill fill) {
    return create("MPSNNFilterNode", node, [&] {
        NodeSettings settings{&family(), kind};
        const auto &classes = settings.family->classes;
        require_range(kind, 0, classes.size() - 1, "the node's kind or type");
        const Subject subject(gradient ? classes[kind].second : classes[kind].first);
        fill(settings);
        return make_node(std::move(settings), source, gradient);
    });
}

// ---- Convolution ----

Value convolution_property(const NodeSettings &settings, mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_TRAINING_STYLE: return settings.training_style;
    case MPSNN_PROPERTY_ACCUMULATOR_PRECISION: return settings.accumulator_precision;
    default: return {};
    }
}

Placement place_convolution(const NodeSettings &settings, const LayerForm *layer, const mpsnn_size &source) {
    const mpsnn_convolution &c = layer->convolution;
    require(source.channels == c.input_channels, "its source is ", source,
            " (width x height x channels); its weights need ", c.input_channels, " channels");
    Placement placed{{0, 0, c.output_channels}, {}};
    placed.geometry = place_window(settings.padding, c.window, MPSNN_EDGE_ZERO, source, placed.size);
    if (settings.kind == MPSNN_CONVOLUTION_FULLY_CONNECTED) {
        const mpsnn_size wanted{c.window.kernel_width, c.window.kernel_height, c.input_channels};
        require(source == wanted, "its source is ", source, " (width x height x channels); its weights need ",
                wanted);
        require(placed.size.width == 1 && placed.size.height == 1, "its padding_policy gives a result of ",
                placed.size, "; it must be SIZE_VALID_ONLY");
    }
    return placed;
}

// Each family is made once and never destroyed, since nodes may be released during exit.
const Family &convolutions() {
    static const Family &family =
        *new Family{MPSNN_FAMILY_CONVOLUTION,
                    {{"MPSCNNConvolutionNode", "MPSCNNConvolutionGradientNode"},
                     {"MPSCNNFullyConnectedNode", "MPSCNNFullyConnectedGradientNode"}},
                    "MPSCNNConvolutionGradientStateNode",
                    false,
                    convolution_property,
                    always_agree,
                    place_convolution};
    return family;
}

// ---- Neurons ----

Value neuron_property(const NodeSettings &settings, mpsnn_property property) {
    const mpsnn_neuron &neuron = settings.parameters.neuron;
    switch (property) {
    case MPSNN_PROPERTY_NEURON_TYPE: return neuron.type;
    case MPSNN_PROPERTY_A: return neuron.a;
    case MPSNN_PROPERTY_B: return neuron.b;
    case MPSNN_PROPERTY_C: return neuron.c;
    default: return {};
    }
}

Placement place_neuron(const NodeSettings &settings, const LayerForm *, const mpsnn_size &source) {
    const mpsnn_neuron &neuron = settings.parameters.neuron;
    require(neuron.type != MPSNN_NEURON_PRELU || neuron.slope_count == source.channels, "it has ",
            neuron.slope_count, " slopes; it needs one for each channel of its source, ", source);
    return {source, {}};
}

const Family &neurons() {
    static const Family &family = *[] {
        auto *made =
            new Family{MPSNN_FAMILY_NEURON, {},
                       gradient_state,      false,
                       neuron_property,     [](const auto &a, const auto &b) { return a.neuron == b.neuron; },
                       place_neuron};
        for (const char *name :
             {"MPSCNNNeuronNode", "MPSCNNNeuronReLUNode", "MPSCNNNeuronLinearNode", "MPSCNNNeuronSigmoidNode",
              "MPSCNNNeuronHardSigmoidNode", "MPSCNNNeuronTanHNode", "MPSCNNNeuronAbsoluteNode",
              "MPSCNNNeuronSoftPlusNode", "MPSCNNNeuronSoftSignNode", "MPSCNNNeuronELUNode",
              "MPSCNNNeuronPReLUNode", "MPSCNNNeuronReLUNNode", "MPSCNNNeuronPowerNode",
              "MPSCNNNeuronExponentialNode", "MPSCNNNeuronLogarithmNode", "MPSCNNNeuronGeLUNode"})
            made->classes.emplace_back(name, "MPSCNNNeuronGradientNode");
        return made;
    }();
    return family;
}

// ---- Pooling ----

Value pooling_property(const NodeSettings &settings, mpsnn_property property) {
    const mpsnn_window &window = settings.parameters.pooling;
    switch (property) {
    case MPSNN_PROPERTY_KERNEL_WIDTH: return window.kernel_width;
    case MPSNN_PROPERTY_KERNEL_HEIGHT: return window.kernel_height;
    case MPSNN_PROPERTY_STRIDE_IN_PIXELS_X: return window.stride_x;
    case MPSNN_PROPERTY_STRIDE_IN_PIXELS_Y: return window.stride_y;
    case MPSNN_PROPERTY_DILATION_RATE_X: return window.dilation_x;
    case MPSNN_PROPERTY_DILATION_RATE_Y: return window.dilation_y;
    default: return {};
    }
}

Placement place_pooling(const NodeSettings &settings, const LayerForm *, const mpsnn_size &source) {
    Placement placed{source, {}};
    placed.geometry =
        place_window(settings.padding, settings.parameters.pooling, MPSNN_EDGE_CLAMP, source, placed.size);
    return placed;
}

const Family &poolings() {
    static const Family &family =
        *new Family{MPSNN_FAMILY_POOLING,
                    {{"MPSCNNPoolingMaxNode", "MPSCNNPoolingMaxGradientNode"},
                     {"MPSCNNPoolingAverageNode", "MPSCNNPoolingAverageGradientNode"},
                     {"MPSCNNPoolingL2NormNode", "MPSCNNPoolingL2NormGradientNode"},
                     {"MPSCNNDilatedPoolingMaxNode", "MPSCNNDilatedPoolingMaxGradientNode"}},
                    gradient_state,
                    false,
                    pooling_property,
                    [](const auto &a, const auto &b) { return a.pooling == b.pooling; },
                    place_pooling};
    return family;
}

// ---- Dropout ----

Value dropout_property(const NodeSettings &settings, mpsnn_property property) {
    const mpsnn_dropout &dropout = settings.parameters.dropout;
    switch (property) {
    case MPSNN_PROPERTY_KEEP_PROBABILITY: return dropout.keep_probability;
    case MPSNN_PROPERTY_SEED: return dropout.seed;
    case MPSNN_PROPERTY_MASK_STRIDE_X: return dropout.mask_stride.width;
    case MPSNN_PROPERTY_MASK_STRIDE_Y: return dropout.mask_stride.height;
    case MPSNN_PROPERTY_MASK_STRIDE_CHANNELS: return dropout.mask_stride.channels;
    default: return {};
    }
}

// The gradient reuses the forward mask, so its own seed does not matter.
bool dropouts_agree(const mpsnn_op_parameters &a, const mpsnn_op_parameters &b) {
    return a.dropout.keep_probability == b.dropout.keep_probability &&
           a.dropout.mask_stride == b.dropout.mask_stride;
}

const Family &dropouts() {
    static const Family &family = *new Family{MPSNN_FAMILY_DROPOUT,
                                              {{"MPSCNNDropoutNode", "MPSCNNDropoutGradientNode"}},
                                              gradient_state,
                                              false,
                                              dropout_property,
                                              dropouts_agree,
                                              keeps_size};
    return family;
}

// ---- Softmax ----

const Family &soft_maxes() {
    static const Family &family = *new Family{MPSNN_FAMILY_SOFT_MAX,
                                              {{"MPSCNNSoftMaxNode", "MPSCNNSoftMaxGradientNode"},
                                               {"MPSCNNLogSoftMaxNode", "MPSCNNLogSoftMaxGradientNode"}},
                                              gradient_state,
                                              true,
                                              no_properties,
                                              always_agree,
                                              keeps_size};
    return family;
}

// ---- Loss ----

// Apple's setters abort on a loss type that has no use for them, even for the default value.
mpsnn_loss with_defaults(mpsnn_loss loss) {
    require_range(loss.type, 0, MPSNN_LOSS_KULLBACK_LEIBLER_DIVERGENCE, "loss_type");
    require_range(loss.reduction, 0, MPSNN_REDUCTION_SUM_BY_NON_ZERO_WEIGHTS, "reduction_type");
    require_bits(loss.given, 2 * MPSNN_GIVEN_DELTA - 1, "given");
    require_finite(loss.weight, "weight");
    const auto settle = [&](uint32_t bit, auto &field, auto fallback, bool applies, const char *name,
                            const char *types) {
        if (!(loss.given & bit))
            field = fallback;
        else
            require(applies, name, " is set to ", field, " with loss_type ", loss.type, "; only ", types,
                    " has one");
    };
    const bool soft_max = loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY;
    settle(MPSNN_GIVEN_LABEL_SMOOTHING, loss.label_smoothing, 0.0f,
           soft_max || loss.type == MPSNN_LOSS_SIGMOID_CROSS_ENTROPY, "label_smoothing",
           "SOFT_MAX_CROSS_ENTROPY or SIGMOID_CROSS_ENTROPY");
    settle(MPSNN_GIVEN_NUMBER_OF_CLASSES, loss.number_of_classes, 1u, soft_max, "number_of_classes",
           "SOFT_MAX_CROSS_ENTROPY");
    settle(MPSNN_GIVEN_EPSILON, loss.epsilon, 1e-7f, loss.type == MPSNN_LOSS_LOG, "epsilon", "LOG");
    settle(MPSNN_GIVEN_DELTA, loss.delta, 1.0f, loss.type == MPSNN_LOSS_HUBER, "delta", "HUBER");
    require(loss.label_smoothing >= 0 && loss.label_smoothing <= 1, "label_smoothing is ",
            loss.label_smoothing, "; it must be from 0 to 1");
    require_range(loss.number_of_classes, 1, UINT32_MAX, "number_of_classes");
    require_finite(loss.epsilon, "epsilon");
    require(loss.delta >= 0, "delta is ", loss.delta, "; it must not be negative");
    return loss;
}

const Family &losses() {
    static const Family &family = *new Family{MPSNN_FAMILY_LOSS, {{"MPSCNNLossNode", nullptr}},
                                              "MPSNNLabelsNode", false,
                                              no_properties,     always_agree,
                                              keeps_size};
    return family;
}

} // namespace

mpsnn_status mpsnn_convolution_node_create(uint32_t kind, mpsnn_image_node source, mpsnn_data_source weights,
                                           const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(convolutions, kind, source, gradient, node, [&](NodeSettings &settings) {
        if (weights || !gradient)
            settings.weights = find<DataSource>(weights, "weights");
        if (kind == MPSNN_CONVOLUTION_FULLY_CONNECTED)
            settings.padding = MPSNN_PADDING_SIZE_VALID_ONLY;
    });
}

mpsnn_status mpsnn_neuron_node_create(mpsnn_image_node source, const mpsnn_neuron *neuron,
                                      const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(neurons, neuron ? neuron->type : 0, source, gradient, node,
                       [&](NodeSettings &settings) {
                           require_neuron(settings.parameters.neuron = pointee(neuron, "neuron"));
                           settings.slopes = own_slopes(settings.parameters.neuron);
                       });
}

mpsnn_status mpsnn_pooling_node_create(uint32_t kind, mpsnn_image_node source, const mpsnn_window *window,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(poolings, kind, source, gradient, node, [&](NodeSettings &settings) {
        require_window(settings.parameters.pooling = pointee(window, "window"));
        require(kind == MPSNN_POOLING_DILATED_MAX || window->dilation_x * window->dilation_y == 1,
                "the dilation is ", window->dilation_x, "x", window->dilation_y,
                "; it must be 1x1 except in dilated max pooling");
    });
}

mpsnn_status mpsnn_dropout_node_create(mpsnn_image_node source, const mpsnn_dropout *dropout,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(dropouts, 0, source, gradient, node, [&](NodeSettings &settings) {
        const mpsnn_dropout &d = settings.parameters.dropout = pointee(dropout, "dropout");
        require(d.keep_probability > 0 && d.keep_probability <= 1, "keep_probability is ", d.keep_probability,
                "; it must be above 0 and at most 1");
        require((d.mask_stride.width | d.mask_stride.height | d.mask_stride.channels) <= 1,
                "mask_stride_in_pixels is ", d.mask_stride, "; each must be 1, or 0 to share the mask");
    });
}

mpsnn_status mpsnn_soft_max_node_create(uint32_t kind, mpsnn_image_node source,
                                        const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node) {
    return create_node(soft_maxes, kind, source, gradient, node, [](NodeSettings &) {});
}

mpsnn_status mpsnn_loss_node_create(mpsnn_image_node source, const mpsnn_loss *loss,
                                    mpsnn_filter_node *node) {
    return create_node(losses, 0, source, nullptr, node, [&](NodeSettings &settings) {
        settings.parameters.loss = with_defaults(pointee(loss, "loss_descriptor"));
        require(loss->type != MPSNN_LOSS_COSINE_DISTANCE || loss->reduction == MPSNN_REDUCTION_SUM,
                "reduction_type is ", loss->reduction, "; COSINE_DISTANCE needs SUM");
    });
}

mpsnn_status mpsnn_check_loss(const mpsnn_loss *loss) {
    return call("MPSCNNLossDescriptor", [&] { with_defaults(pointee(loss, "loss")); });
}
