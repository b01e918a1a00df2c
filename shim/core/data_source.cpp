#include "data_source.h"

#include "formats.h"
#include "image.h"
#include "matrix.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace core {
namespace {

void require_types(const mpsnn_weights &given) {
    const auto require_float = [](uint32_t type, const char *name) {
        if (type != MPSNN_DATA_TYPE_FLOAT32 && type != MPSNN_DATA_TYPE_FLOAT16)
            fail(type == MPSNN_DATA_TYPE_UINT8 ? MPSNN_ERROR_UNSUPPORTED : MPSNN_ERROR_VALUE,
                 "the data source's ", name, " is ", data_type_name(type), "; it must be FLOAT32 or FLOAT16");
    };
    require_float(given.data_type, "data_type");
    if (given.kernel_data_type)
        require_float(given.kernel_data_type, "kernel_weights_data_type");
    require(given.kernel_data_type != MPSNN_DATA_TYPE_FLOAT32 || given.data_type == MPSNN_DATA_TYPE_FLOAT32,
            "the data source's kernel_weights_data_type is FLOAT32; with FLOAT16 weights it must be FLOAT16");
}

} // namespace

void require_window(const mpsnn_window &w) {
    require_range(w.kernel_width, 1, longest_side, "kernel_width");
    require_range(w.kernel_height, 1, longest_side, "kernel_height");
    require_range(w.stride_x, 1, longest_side, "stride_in_pixels_x");
    require_range(w.stride_y, 1, longest_side, "stride_in_pixels_y");
    require_range(w.dilation_x, 1, longest_side, "dilation_rate_x");
    require_range(w.dilation_y, 1, longest_side, "dilation_rate_y");
    const uint64_t across = (w.kernel_width - 1) * w.dilation_x + 1,
                   down = (w.kernel_height - 1) * w.dilation_y + 1;
    require(std::max(across, down) <= longest_side, "the dilated kernel spans ", across, "x", down,
            " pixels; it must span at most ", longest_side, ", as an image does");
}

void require_neuron(const mpsnn_neuron &n) {
    require_range(n.type, 0, MPSNN_NEURON_GELU, "the neuron's type");
    require(!std::isnan(n.a) && !std::isnan(n.b) && !std::isnan(n.c), "the neuron's a, b and c are ", n.a,
            ", ", n.b, " and ", n.c, "; they must be numbers");
    if (n.type == MPSNN_NEURON_PRELU)
        require(n.slopes && n.slope_count > 0 && n.slope_count <= most_channels, "the neuron is PRELU with ",
                n.slopes ? n.slope_count : 0,
                " slopes; it takes one for each channel, as data, instead of a, b and c");
    else
        require(n.slope_count == 0, "the neuron has ", n.slope_count, " slopes; only PRELU takes any");
}

void require_convolution(const mpsnn_convolution &c) {
    require_window(c.window);
    require_range(c.input_channels, 1, most_channels, "input_feature_channels");
    require_range(c.output_channels, 1, most_channels, "output_feature_channels");
    require_range(c.groups, 1, most_channels, "groups");
    require(c.groups == 1 ||
                (c.input_channels % (4 * c.groups) == 0 && c.output_channels % (4 * c.groups) == 0),
            "groups is ", c.groups, " for ", c.input_channels, " input and ", c.output_channels,
            " output channels; each group must have a whole multiple of 4 of both");
    require_neuron(c.neuron);
    require(c.neuron.type != MPSNN_NEURON_PRELU || c.neuron.slope_count == c.output_channels,
            "the fused PRELU has ", c.neuron.slope_count, " slopes; it needs one for each of the ",
            c.output_channels, " output channels");
    require_zeros(c.reserved);
}

uint64_t weight_count(const mpsnn_convolution &c) {
    return c.output_channels * c.window.kernel_height * c.window.kernel_width * (c.input_channels / c.groups);
}

bool operator==(const mpsnn_window &a, const mpsnn_window &b) {
    const auto key = [](const mpsnn_window &w) {
        return std::tie(w.kernel_width, w.kernel_height, w.stride_x, w.stride_y, w.dilation_x, w.dilation_y);
    };
    return key(a) == key(b);
}

bool operator==(const mpsnn_neuron &a, const mpsnn_neuron &b) {
    return std::tie(a.type, a.a, a.b, a.c) == std::tie(b.type, b.a, b.b, b.c) &&
           std::equal(a.slopes, a.slopes + a.slope_count, b.slopes, b.slopes + b.slope_count);
}

Ref<const std::vector<float>> own_slopes(mpsnn_neuron &neuron) {
    if (neuron.slope_count == 0) {
        neuron.slopes = nullptr;
        return nullptr;
    }
    auto copy = std::make_shared<const std::vector<float>>(neuron.slopes, neuron.slopes + neuron.slope_count);
    neuron.slopes = copy->data();
    return copy;
}

bool LayerForm::operator==(const LayerForm &other) const {
    const mpsnn_convolution &a = convolution, &b = other.convolution;
    return a.window == b.window && a.neuron == b.neuron &&
           std::tie(a.input_channels, a.output_channels, a.groups, keeps_float32, has_biases) ==
               std::tie(b.input_channels, b.output_channels, b.groups, other.keeps_float32, other.has_biases);
}

std::string LayerForm::describe() const {
    const mpsnn_convolution &c = convolution;
    return text("(kernel ", c.window.kernel_width, "x", c.window.kernel_height, ", stride ",
                c.window.stride_x, "x", c.window.stride_y, ", dilation ", c.window.dilation_x, "x",
                c.window.dilation_y, ", ", c.input_channels, " to ", c.output_channels, " channels, groups ",
                c.groups, ", neuron ", c.neuron.type, keeps_float32 ? ", FLOAT32" : ", FLOAT16",
                has_biases ? ", biases)" : ", no biases)");
}

LoadedLayer::LoadedLayer(const mpsnn_weights &given) {
    require_convolution(given.convolution);
    require_types(given);
    require_zeros(given.reserved);
    const uint64_t count = weight_count(given.convolution), outputs = given.convolution.output_channels;
    const bool is_half = given.data_type == MPSNN_DATA_TYPE_FLOAT16;
    const size_t unit = is_half ? 2 : 4;
    require(given.weights && given.weights_length == count * unit, "the data source's weights have ",
            given.weights ? given.weights_length : 0, " bytes; its descriptor needs ", count, " ",
            data_type_name(given.data_type), " values, which take ", count * unit);
    require(given.bias_count == (given.biases ? outputs : 0), "the data source has ", given.bias_count,
            " bias_terms; it must have none, or one for each of the ", outputs, " output channels");

    form = {given.convolution, nullptr, given.kernel_data_type == MPSNN_DATA_TYPE_FLOAT32,
            given.biases != nullptr};
    form.slopes = own_slopes(form.convolution.neuron);
    weights.resize(count);
    biases.resize(given.bias_count);
    if (given.biases)
        memcpy(biases.data(), given.biases, outputs * sizeof(float));
    halves.resize(is_half ? count : 0);
    memcpy(is_half ? static_cast<void *>(halves.data()) : weights.data(), given.weights,
           given.weights_length);
    std::transform(halves.begin(), halves.end(), weights.begin(), mpsnn_from_half);
}

mpsnn_weights LoadedLayer::describe() const {
    const bool is_half = !halves.empty();
    return {form.convolution,
            is_half ? MPSNN_DATA_TYPE_FLOAT16 : MPSNN_DATA_TYPE_FLOAT32,
            form.keeps_float32 ? MPSNN_DATA_TYPE_FLOAT32 : MPSNN_DATA_TYPE_FLOAT16,
            is_half ? static_cast<const void *>(halves.data()) : weights.data(),
            weights.size() * (is_half ? 2 : 4),
            form.has_biases ? biases.data() : nullptr,
            biases.size(),
            {}};
}

mpsnn_layer LoadedLayer::for_backend() const {
    return {form.convolution,
            form.keeps_float32,
            weights.data(),
            weights.size(),
            form.has_biases ? biases.data() : nullptr,
            halves.empty() ? nullptr : halves.data()};
}

DataSource::DataSource(Ref<const LoadedLayer> fixed, const mpsnn_data_source_callbacks &given)
    : Object(MPSNN_KIND_DATA_SOURCE, "MPSCNNConvolutionDataSource"), callbacks(given),
      fixed_(std::move(fixed)) {}

DataSource::~DataSource() {
    if (callbacks.release)
        unlocked([&] { callbacks.release(callbacks.context); });
}

Ref<const LoadedLayer> DataSource::load(const std::function<void(mpsnn_weights &)> &adjust) const {
    const auto copy = [&](mpsnn_weights given) {
        if (adjust)
            adjust(given);
        return std::make_shared<const LoadedLayer>(given);
    };
    if (fixed_)
        return adjust ? copy(fixed_->describe()) : fixed_;
    mpsnn_weights given{};
    run_callback("the data source's load", [&] { return callbacks.load(callbacks.context, &given); });
    const auto purge = [&] { return callbacks.purge ? callbacks.purge(callbacks.context) : 0; };
    Ref<const LoadedLayer> layer;
    try {
        layer = unlocked([&] { return copy(given); });
    } catch (...) {
        unlocked(purge);
        throw;
    }
    run_callback("the data source's purge", purge);
    return layer;
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_data_source_create(const mpsnn_weights *weights, const mpsnn_data_source_callbacks *given,
                                      mpsnn_data_source *source) {
    return create("MPSCNNConvolutionDataSource", source, [&] {
        const auto callbacks = given ? *given : mpsnn_data_source_callbacks{};
        require_zeros(callbacks.reserved);
        require(!weights != !callbacks.load,
                weights ? "both weights and a load callback are" : "neither weights nor a load callback is",
                " given; give exactly one");
        // Once the source exists its release callback is owed, so nothing may fail after that.
        reserve_handles(1);
        return std::make_shared<DataSource>(weights ? std::make_shared<const LoadedLayer>(*weights) : nullptr,
                                            callbacks);
    });
}

mpsnn_status mpsnn_data_source_describe(mpsnn_data_source handle, mpsnn_weights *weights) {
    return call("MPSCNNConvolutionDataSource", [&] {
        const auto source = find<DataSource>(handle, "source");
        require(!source->callbacks.load, "source has a load callback; it must have been made from weights");
        pointee(weights, "weights") = source->load()->describe();
    });
}

mpsnn_status mpsnn_check_neuron(const mpsnn_neuron *neuron) {
    return call("MPSNNNeuronDescriptor", [&] { require_neuron(pointee(neuron, "neuron")); });
}

mpsnn_status mpsnn_check_convolution(const mpsnn_convolution *convolution) {
    return call("MPSCNNConvolutionDescriptor",
                [&] { require_convolution(pointee(convolution, "convolution")); });
}
