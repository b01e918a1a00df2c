// Creates data sources, both from values and with callbacks.
#include "scenarios.h"

#include <algorithm>
#include <list>

namespace fuzz {
namespace {

struct Source {
    mpsnn_data_source handle = 0;
    mpsnn_weights weights{};
    mpsnn_normalization normalization{};
    bool is_normalization = false;
    uint32_t on_cpu = below(8); // chosen now, because the callback's thread must not read the input
    Scratch arrays;

    uint64_t outputs() const {
        return is_normalization ? normalization.channels : weights.convolution.output_channels;
    }
    uint64_t first_count() const {
        const mpsnn_convolution &c = weights.convolution;
        const uint64_t inputs = c.is_depthwise ? 1 : c.input_channels / std::max<uint64_t>(c.groups, 1);
        return is_normalization
                   ? outputs()
                   : elements({c.window.kernel_width * c.window.kernel_height, inputs, outputs()});
    }
    uint64_t second_count() const {
        return is_normalization || weights.biases ? elements({1, 1, outputs()}) : 0;
    }
};

std::list<Source> sources;

const Source &source_of(mpsnn_data_source handle) {
    static const Source none{0, {}, {}, false, 0};
    const auto found =
        std::find_if(sources.begin(), sources.end(), [&](const Source &s) { return s.handle == handle; });
    return found == sources.end() ? none : *found;
}

mpsnn_normalization some_normalization(uint64_t channels, bool has_groups) {
    return {number(channels),
            number(!has_groups    ? 0
                   : channels % 2 ? 1
                                  : one_of<uint64_t>({1, 2, channels / 2})),
            real(1e-3f),
            optional_floats(channels),
            optional_floats(channels),
            optional_floats(channels),
            optional_floats(channels, true)};
}

int32_t load(void *context, mpsnn_weights *weights) {
    const ExemptScope spared;
    *weights = static_cast<Source *>(context)->weights;
    if (wild())
        weights->convolution.window.stride_x = number(2);
    return end_callback();
}

int32_t load_normalization(void *context, mpsnn_normalization *values) {
    const ExemptScope spared;
    *values = static_cast<Source *>(context)->normalization;
    values->epsilon = real(values->epsilon);
    return end_callback();
}

int32_t purge(void *) {
    const ExemptScope spared;
    return end_callback();
}

void forget(void *) {}

int32_t update(void *context, mpsnn_command_buffer, mpsnn_state gradient, mpsnn_state values,
               mpsnn_state *result) {
    const ExemptScope spared;
    const mpsnn_data_source source = static_cast<Source *>(context)->handle;
    *result = one_in(8) ? 0 : one_in(4) ? values : make_layer_state(source, 0);
    if (*result)
        optimize_layer(source, gradient, values, *result);
    read_properties(one_in(2) ? gradient : values);
    *result = fuzzed(*result);
    return end_callback();
}

template <uint32_t pair>
int32_t update_normalization(void *context, mpsnn_command_buffer, const mpsnn_state *states, size_t count,
                             mpsnn_state *result) {
    const ExemptScope spared;
    const mpsnn_data_source source = static_cast<Source *>(context)->handle;
    const mpsnn_state last = states[count - 1];
    if (one_in(4))
        *result = make(mpsnn_normalization_state_wrap, pair, object_of(last, MPSNN_PROPERTY_GAMMA + 2 * pair),
                       object_of(last, MPSNN_PROPERTY_BETA + 2 * pair));
    else if ((*result = one_in(8) ? 0 : make_layer_state(source, pair)) && pair == MPSNN_GAMMA_AND_BETA &&
             one_in(2))
        optimize_layer(source, last, last, *result);
    read_properties(last);
    *result = fuzzed(*result);
    return end_callback();
}

int32_t update_all_on_cpu(void *context, const mpsnn_state *states, size_t count, uint32_t *succeeded) {
    const ExemptScope spared;
    const uint32_t behaviour = static_cast<Source *>(context)->on_cpu;
    call(mpsnn_wait_readable, states, count, -1);
    *succeeded = behaviour != 6;
    return behaviour == 7 ? -1 : 0;
}

int32_t update_on_cpu(void *context, mpsnn_state gradient, mpsnn_state, uint32_t *succeeded) {
    return update_all_on_cpu(context, &gradient, 1, succeeded);
}

// Keeps the source's arrays alive, because a callback may load them long after the scenario.
Source &keep_arrays(Source &source, size_t first_block) {
    source.arrays.assign(scratch_in_use().begin() + static_cast<ptrdiff_t>(first_block),
                         scratch_in_use().end());
    return source;
}

void share(mpsnn_data_source handle, bool is_normalization) {
    const mpsnn_state values = one_in(3) ? 0 : make_layer_state(handle, MPSNN_GAMMA_AND_BETA);
    const mpsnn_state statistics =
        is_normalization && one_in(2) ? make_layer_state(handle, MPSNN_MEAN_AND_VARIANCE) : 0;
    call(mpsnn_data_source_share, fuzzed(handle), fuzzed(values), fuzzed(statistics));
}

mpsnn_kernel trainer_for(const Source &source) {
    return fuzzed(make_trainer({source.first_count(), source.second_count()}));
}

void share_or_train(const Source &source) {
    if (one_in(4))
        share(source.handle, source.is_normalization);
    if (one_in(4))
        call(mpsnn_data_source_train, fuzzed(source.handle), trainer_for(source),
             1 + choice(source.is_normalization ? 3 : 1));
}

} // namespace

mpsnn_neuron some_neuron(uint64_t channels) {
    mpsnn_neuron n{one_in(3) ? MPSNN_NEURON_RELU : choice(16), one_in(2) ? real(0) : fraction(), fraction(),
                   fraction()};
    if ((n.type == MPSNN_NEURON_PRELU) != wild()) {
        n.slope_count = fuzzed_count(elements({1, 1, channels}));
        n.slopes = fuzzed(floats(n.slope_count));
    }
    if (one_in(16))
        call(mpsnn_check_neuron, fuzzed(&n));
    return n;
}

mpsnn_window some_window(bool may_dilate) {
    const uint64_t side = one_of({3, 3, 2, 1, 5}), stride = one_of({1, 1, 2});
    if (!one_in(3))
        return {number(side), number(side), number(stride), number(stride), number(1), number(1)};
    const uint32_t most = may_dilate ? 3 : 1;
    return {between(1, 5), between(1, 5), between(1, 3), between(1, 3), between(1, most), between(1, most)};
}

mpsnn_data_source make_weights(mpsnn_convolution c, bool is_binary, bool is_plain) {
    const size_t first_block = scratch_in_use().size();
    Source &source = sources.emplace_back();
    mpsnn_weights &w = source.weights;
    if (c.neuron.type)
        c.neuron = some_neuron(c.output_channels);
    c.reserved[13] = wild() && one_in(4);
    w.convolution = c;
    if (one_in(16))
        call(mpsnn_check_convolution, fuzzed(&c));
    const size_t count = source.first_count(), outputs = elements({1, 1, c.output_channels});
    w.data_type = is_binary != wild()      ? MPSNN_DATA_TYPE_UINT32
                  : !is_plain && one_in(6) ? MPSNN_DATA_TYPE_UINT8
                  : one_in(6)              ? MPSNN_DATA_TYPE_FLOAT16
                                           : MPSNN_DATA_TYPE_FLOAT32;
    w.kernel_data_type = static_cast<uint32_t>(number(one_in(2) ? w.data_type : 0));
    w.weights_length = fuzzed_count(is_binary ? 4 * elements({c.window.kernel_width * c.window.kernel_height,
                                                              outputs, (c.input_channels + 31) / 32})
                                              : count * (w.data_type & 0xFF) / 8);
    w.weights = fuzzed(w.weights_length % 4 ? scratch(w.weights_length) : floats(w.weights_length / 4));
    const mpsnn_floats biases = optional_floats(outputs);
    w.biases = biases.values;
    w.bias_count = biases.count;
    if (w.data_type == MPSNN_DATA_TYPE_UINT8) {
        w.quantization = between(1, 2);
        w.table.count = fuzzed_count(w.quantization == MPSNN_QUANTIZATION_LINEAR ? 2 * outputs : 256);
        w.table.values = fuzzed(floats(w.table.count));
    }
    if (!is_plain && !is_binary && one_in(6))
        w.fused_normalization = &(source.normalization = some_normalization(outputs, false));
    const bool loads = one_in(3);
    const mpsnn_data_source_callbacks callbacks{loads ? &keep_arrays(source, first_block) : &source,
                                                loads ? load : nullptr,
                                                loads ? fuzzed(purge) : nullptr,
                                                fuzzed(update),
                                                fuzzed(forget),
                                                fuzzed(update_on_cpu)};
    source.handle = make(mpsnn_data_source_create, loads != wild() ? nullptr : &w,
                         one_in(6) && !loads ? nullptr : &callbacks);
    share_or_train(source);
    if (one_in(12))
        call(mpsnn_data_source_describe, fuzzed(make(mpsnn_data_source_snapshot, fuzzed(source.handle))),
             fuzzed(array<mpsnn_weights>(1)));
    return source.handle;
}

mpsnn_data_source make_normalization(uint64_t channels, bool has_groups) {
    const size_t first_block = scratch_in_use().size();
    Source &source = sources.emplace_back();
    source.is_normalization = true;
    source.normalization = some_normalization(channels, has_groups);
    const bool loads = one_in(3);
    const mpsnn_normalization_callbacks callbacks{
        loads ? &keep_arrays(source, first_block) : &source,
        loads ? load_normalization : nullptr,
        loads ? fuzzed(purge) : nullptr,
        {fuzzed(update_normalization<0>), one_in(2) ? update_normalization<1> : nullptr},
        {fuzzed(update_all_on_cpu), one_in(2) ? update_all_on_cpu : nullptr},
        fuzzed(forget)};
    source.handle = make(mpsnn_normalization_source_create, loads != wild() ? nullptr : &source.normalization,
                         one_in(6) && !loads ? nullptr : &callbacks);
    share_or_train(source);
    if (one_in(12))
        call(mpsnn_normalization_source_describe,
             fuzzed(make(mpsnn_data_source_snapshot, fuzzed(source.handle))),
             fuzzed(array<mpsnn_normalization>(1)));
    return source.handle;
}

mpsnn_state make_layer_state(mpsnn_data_source handle, uint32_t pair) {
    const Source &source = source_of(handle);
    mpsnn_convolution c = source.weights.convolution;
    c.neuron = {};
    c.output_channels = number(c.output_channels);
    pair = static_cast<uint32_t>(number(pair));
    if (!one_in(3))
        return source.is_normalization
                   ? make(mpsnn_normalization_state_create, pair, owner(), number(source.outputs()))
                   : make(mpsnn_weights_state_create, owner(), fuzzed(&c));
    const uint64_t offset = source.is_normalization ? 0 : 16 * below(2);
    const mpsnn_buffer first = fuzzed(make_buffer(offset + 4 * elements({1, 1, source.first_count()})));
    const mpsnn_buffer second =
        fuzzed(source.second_count() ? make_buffer(offset + 4 * source.second_count()) : 0);
    if (source.is_normalization)
        return make(mpsnn_normalization_state_wrap, pair, first, second);
    return make(mpsnn_weights_state_wrap, first, number(offset), second, number(second ? offset : 0),
                offset || one_in(2) ? &c : nullptr);
}

void optimize_layer(mpsnn_data_source handle, mpsnn_state gradient, mpsnn_state values, mpsnn_state result) {
    const Source &source = source_of(handle);
    if (one_in(4))
        call(mpsnn_trainer_update, trainer_for(source), commands(), fuzzed(Handles{gradient}), 1,
             fuzzed(result));
    else
        optimize(gradient, values, result, {source.first_count(), one_in(8) ? 0 : source.second_count()});
}

void forget_sources() { sources.clear(); }

} // namespace fuzz
