// Descriptions of nodes and kernels of every family. Most of them fit their source.
#include "scenarios.h"

#include <algorithm>
#include <cmath>

namespace fuzz {
namespace {

mpsnn_loss some_loss(bool is_part_of_yolo = false) {
    mpsnn_loss loss{choice(10), choice(4),  choice(2),  fraction(),   0,
                    fraction(), fraction(), fraction(), between(1, 9)};
    if (is_part_of_yolo &&
        (loss.type == MPSNN_LOSS_COSINE_DISTANCE || loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY))
        loss.type = choice(2);
    if (loss.type == MPSNN_LOSS_COSINE_DISTANCE)
        loss.reduction = static_cast<uint32_t>(number(MPSNN_REDUCTION_SUM));
    constexpr uint32_t allowed[] = {0, 0, 3, 1, 0, 0, MPSNN_GIVEN_DELTA, 0, MPSNN_GIVEN_EPSILON, 0};
    loss.given = static_cast<uint32_t>(number(below(16) & allowed[loss.type % 10]));
    if (one_in(16))
        call(mpsnn_check_loss, fuzzed(&loss));
    return loss;
}

mpsnn_size some_strides() {
    return one_in(3) ? mpsnn_size{choice(2), choice(2), choice(2)} : mpsnn_size{1, 1, 1};
}

void choose_clip(uint64_t (&clip)[6]) {
    const bool is_whole = !one_in(3);
    for (size_t i = 0; i < 6; i++)
        clip[i] = is_whole || i % 3 == 2 ? number(i < 3 ? 0 : UINT64_MAX)
                  : i < 3                ? between(0, 1)
                                         : between(1, 4);
}

mpsnn_floats some_array(size_t count, bool is_positive = false) {
    count = fuzzed_count(elements({1, 1, count}));
    return {fuzzed(floats(count, is_positive)), count};
}

void choose_convolution(mpsnn_node &d, const mpsnn_size &source, bool is_trained) {
    d.kind = one_in(2) ? choice(is_trained ? 3 : 5) : MPSNN_CONVOLUTION_PLAIN;
    const bool is_binary = d.kind >= MPSNN_CONVOLUTION_BINARY;
    mpsnn_convolution c{some_window(true), number(source.channels), some_channels(), number(1)};
    if (d.kind == MPSNN_CONVOLUTION_FULLY_CONNECTED || d.kind == MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED)
        c.window = {number(source.width), number(source.height), number(1), 1, 1, number(1)};
    else if (!is_binary && source.channels % 8 == 0 && one_in(2)) {
        c.groups = number(one_of<uint64_t>({2, source.channels / 4}));
        c.output_channels = c.groups * one_of({4, 8, 20});
    } else if (d.kind == MPSNN_CONVOLUTION_PLAIN && one_in(5)) {
        c.is_depthwise = number(1);
        c.output_channels = number(c.input_channels);
    } else if (d.kind == MPSNN_CONVOLUTION_PLAIN && !is_trained && one_in(5)) {
        c.sub_pixel_scale_factor = number(2);
        c.output_channels = 4 * between(1, 5);
    }
    c.neuron.type = (!is_trained && one_in(2)) || wild();
    d.weights = make_weights(c, is_binary, is_trained && !wild());
    if (!is_binary)
        return;
    d.parameters.binary = {choice(3), choice(2), choice(2), fraction()};
    for (size_t i = 0; i < 4 && d.parameters.binary.has_terms; i++)
        d.arrays[i] = optional_floats(i < MPSNN_INPUT_BIASES ? c.output_channels : c.input_channels);
}

mpsnn_size some_reshape(const mpsnn_size &s) {
    return altered(one_of<mpsnn_size>({{1, 1, s.width * s.height * s.channels},
                                       {s.channels, s.width, s.height},
                                       {s.width * s.height, 1, s.channels}}));
}

} // namespace

uint64_t some_padding() {
    if (one_in(8))
        return one_of({MPSNN_PADDING_TENSORFLOW_SAME, MPSNN_PADDING_TENSORFLOW_VALID_ONLY});
    return number(below(3) | below(4) << 2 | below(3) << 4 | (one_in(8) ? MPSNN_PADDING_EXCLUDE_EDGES : 0));
}

bool reduces(const mpsnn_node &loss) {
    return loss.family == MPSNN_FAMILY_YOLO_LOSS ? loss.parameters.yolo.reduction
                                                 : loss.parameters.loss.reduction;
}

mpsnn_node some_operation(mpsnn_family family, const mpsnn_size &source, bool is_trained) {
    mpsnn_node d{family};
    mpsnn_node_parameters &p = d.parameters;
    switch (family) {
    case MPSNN_FAMILY_CONVOLUTION: choose_convolution(d, source, is_trained); break;
    case MPSNN_FAMILY_NEURON: d.kind = (p.neuron = some_neuron(source.channels)).type; break;
    case MPSNN_FAMILY_POOLING:
        p.pooling = some_window((d.kind = choice(4)) == MPSNN_POOLING_DILATED_MAX);
        break;
    case MPSNN_FAMILY_DROPOUT: p.dropout = {real(0.5f), number(1), some_strides()}; break;
    case MPSNN_FAMILY_SOFT_MAX: d.kind = choice(2); break;
    case MPSNN_FAMILY_LOSS:
    case MPSNN_FAMILY_FORWARD_LOSS: p.loss = some_loss(); break;
    case MPSNN_FAMILY_YOLO_LOSS:
        p.yolo = {some_loss(true), some_loss(true), some_loss(true), some_loss(), choice(4),
                  choice(2),       choice(2),       fraction(),      fraction(),  fraction(),
                  fraction(),      fraction(),      fraction(),      fraction()};
        d.arrays[0] = some_array(source.channels % 2 == 0 && source.channels >= 12 ? 4 : 2, true);
        break;
    case MPSNN_FAMILY_NORMALIZATION:
        d.kind = one_in(2) ? choice(3) : MPSNN_NORMALIZATION_BATCH;
        p.flags = choice(d.kind == MPSNN_NORMALIZATION_BATCH ? 3 : 1);
        d.weights = make_normalization(source.channels, d.kind == MPSNN_NORMALIZATION_GROUP);
        break;
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: {
        d.kind = choice(3);
        const uint64_t side = between(1, 6);
        p.local = {
            side,      number(d.kind ? side : 1), fraction(), fraction(), fraction(), fraction(), fraction(),
            fraction()};
        break;
    }
    case MPSNN_FAMILY_ARITHMETIC:
        d.kind = one_in(2) ? choice(is_trained ? 3 : 5) : MPSNN_ARITHMETIC_ADD;
        p.arithmetic = {1, 1, 0, -INFINITY, INFINITY, {1, 1, 1}, {1, 1, 1}};
        if (one_in(2))
            p.arithmetic = {fraction(),     fraction(),
                            fraction(),     real(-1),
                            real(2),        some_strides(),
                            some_strides(), choice(d.kind == MPSNN_ARITHMETIC_COMPARE ? 6 : 1)};
        break;
    case MPSNN_FAMILY_RESHAPE: p.size = some_reshape(source); break;
    case MPSNN_FAMILY_PAD:
        p.pad = {{between(0, 3), between(0, 3), between(0, 2)},
                 {between(0, 3), between(0, 3), between(0, 2)},
                 choice(5),
                 fraction()};
        break;
    case MPSNN_FAMILY_UPSAMPLING:
        d.kind = choice(2);
        p.upsampling = {between(1, 3), between(1, 3), choice(1 + (d.kind == MPSNN_UPSAMPLING_BILINEAR))};
        break;
    case MPSNN_FAMILY_SCALE:
        d.kind = choice(2);
        p.size = some_size();
        break;
    case MPSNN_FAMILY_REDUCTION:
        d.kind = is_trained || one_in(12) ? MPSNN_REDUCE_MEAN + MPSNN_REDUCE_SPATIAL
                 : one_in(6)              ? MPSNN_REDUCE_ARGUMENT_MIN + MPSNN_REDUCE_CHANNELS + 4 * choice(2)
                                          : 4 * choice(4) + choice(3);
        choose_clip(p.reduction.clip_rect_source);
        p.reduction.weight = d.kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_CHANNELS ? fraction() : real(1);
        break;
    case MPSNN_FAMILY_GRAM_MATRIX: p.alpha = fraction(); break;
    case MPSNN_FAMILY_BASE:
        if ((d.kind = choice(4)) == MPSNN_BASE_POOLING)
            p.pooling = some_window(false);
        else if (d.kind == MPSNN_BASE_MULTIARY)
            p.source_count = between(1, 4);
        break;
    case MPSNN_FAMILY_RESIZE:
        d.kind = choice(2);
        p.resize = {some_side(), some_side(), choice(d.kind ? 1 : 2)};
        if (d.kind == MPSNN_RESIZE_REGIONS)
            d.arrays[0] = some_array(4 + 4 * below(3));
        break;
    case MPSNN_FAMILY_GRID_SAMPLE: p.flags = choice(2); break;
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: d.kind = choice(3); [[fallthrough]];
    case MPSNN_FAMILY_CORRELATION:
        p.pair = {{}, between(0, 2), between(0, 2), between(1, 2), between(1, 2)};
        choose_clip(p.pair.clip_rect_source[0]);
        choose_clip(p.pair.clip_rect_source[1]);
        break;
    }
    // Sets a field that the family does not use, or corrupts one word of its parameters.
    if (wild()) {
        const uint32_t what = below(6);
        what == 0   ? void(d.kind = static_cast<uint32_t>(wild_number()))
        : what == 1 ? void(d.arrays[below(4)] = some_array(source.channels))
        : what == 2 ? void(d.weights = any(MPSNN_KIND_DATA_SOURCE))
        : what == 3 ? void(d.operand = choice(3))
                    : void(p.all[family == MPSNN_FAMILY_NEURON ? below(2) : below(20)] = wild_number());
    }
    return d;
}

} // namespace fuzz
