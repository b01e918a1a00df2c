// Batch, instance and group normalization, as graph nodes and as stand-alone kernels. Forward and backward
// both sum over each channel's pixels, derive an affine map from the sums, and apply it to every value.
#include "cuda/ops/elementwise.cuh"
#include "formulas/statistics.h"

namespace engine::cuda {
namespace {

// The pixels that share statistics: the whole batch for batch normalization, or else one image.
struct PixelSet {
    double *moments; // laid out as in Moments: means, variances, and two sums
    float *parts[MPSNN_STATE_PART_COUNT];
    double before, count; // pixels measured by earlier encodes, and the total including this one
    double epsilon;
};

struct AffineTerms {
    static size_t floats(size_t sets, size_t channels) { return 5 * sets * channels; }
    __device__ Affine of(size_t set, size_t channel = 0) const {
        float *first = data + 5 * set * channels + channel;
        return {first, first + channels, first + 2 * channels, first + 3 * channels, first + 4 * channels};
    }

    float *data;
    size_t channels;
};

// Points to one channel group's means, variances and two sums, in memory or in registers.
struct GroupMoments {
    __device__ Statistics statistics(size_t size, double epsilon) const {
        return {moments, moments + step, {0, size}, size, float(epsilon)};
    }
    __device__ double *sums(size_t which) const { return moments + (2 + which) * step; }
    __device__ Sums sums() const { return {sums(0), sums(1)}; }

    double *moments;
    size_t step;
};

// The arguments of a forward or backward pass, and its middle stage, which turns the sums of one group of one
// set into statistics and affine terms. The group is `size` channels that begin at `first`.
struct NormalizationPass {
    __device__ static float *part(const PixelSet &set, size_t which, size_t first) {
        return set.parts[which] ? set.parts[which] + first : nullptr;
    }
    __device__ GroupMoments group_in(double *moments, size_t first) const {
        return {moments + first, channels};
    }

    __device__ __forceinline__ void forward(size_t index, const PixelSet &set, size_t first, size_t size,
                                            const GroupMoments &all, const GroupMoments &own) const {
        const Statistics total = all.statistics(size, set.epsilon);
        if (accumulates) {
            own.statistics(size, 0).from_sums(own.sums(), pixels);
            total.merge(set.before, own.statistics(size, 0), double(pixels));
        }
        for (size_t c = 0; c < size; c++) {
            if (accumulates && set.before == 0)
                all.sums(0)[c] = all.sums(1)[c] = 0;
            if (set.count == 0) {
                total.means[c] = means[first + c];
                total.variances[c] = variances[first + c];
            }
        }
        if (normalizes)
            total.set_forward_terms(terms.of(index, first), gamma + first, beta + first);
        // The state keeps copies of gamma and beta, because an update replaces the layer's values.
        for (size_t c = first; normalizes && set.parts[MPSNN_PART_WEIGHTS] && c < first + size; c++) {
            set.parts[MPSNN_PART_WEIGHTS][c] = gamma[c];
            set.parts[MPSNN_PART_BIASES][c] = beta[c];
        }
        total.export_statistics(part(set, MPSNN_PART_MEAN, first), part(set, MPSNN_PART_VARIANCE, first));
    }

    __device__ __forceinline__ void backward(size_t index, const PixelSet &set, size_t first, size_t size,
                                             const GroupMoments &all) const {
        const Statistics total = all.statistics(size, set.epsilon);
        if (normalizes)
            total.set_gradient_terms(terms.of(index, first),
                                     (gamma ? gamma : set.parts[MPSNN_PART_WEIGHTS]) + first, all.sums(),
                                     set.count);
        if (exports_gradients)
            total.export_gradients(part(set, MPSNN_PART_WEIGHT_GRADIENT, first),
                                   part(set, MPSNN_PART_BIAS_GRADIENT, first), all.sums());
    }

    __device__ void operator()(size_t index, size_t first) const {
        const PixelSet set = sets[index];
        const GroupMoments all = group_in(set.moments, first);
        is_gradient ? backward(index, set, first, group, all)
                    : forward(index, set, first, group, all,
                              accumulates ? group_in(new_moments + 4 * index * channels, first) : all);
    }

    const PixelSet *sets;
    size_t set_count, channels, pixels, group; // `pixels` is for one set, `group` is channels in a group
    double *new_moments;                       // the moments of this encode alone
    AffineTerms terms;
    const float *gamma, *beta, *means, *variances; // the layer's values, or null if not needed
    uint32_t is_gradient, accumulates, normalizes, exports_gradients;
};

// A fused ReLU gradient: dy counts as 0 where the forward `terms`, if any, map x outside `passing`.
struct ReluGradient {
    AffineTerms terms;
    ReluRange passing;
};

// Multiplies dy by 0, as the unfused ReLU gradient does, so that a NaN propagates.
__device__ float relu_gradient(float dy, float x, float centre, float scale, float offset,
                               ReluRange passing) {
    const float y = (x - centre) * scale + offset;
    return y < passing.lowest || y > passing.highest ? dy * 0 : dy;
}

template <class Body>
void for_each_group(const NormalizationPass &s, const Body body) {
    const Divisor groups(s.channels / s.group);
    const size_t group = s.group;
    for_each(s.set_count * groups.value, [=] __device__(size_t i) {
        const size_t first = groups.divmod(i) * group;
        body(i, first);
    });
}

struct Channel {
    size_t start;
    float centre, relu[3];
};

// The first stage. If each group is a single channel, it also runs the middle stage, in registers.
template <bool is_gradient>
void sum_moments(const NormalizationPass s, const float *x, const float *dy, const ReluGradient relu,
                 const size_t continues) {
    sum_columns(
        s.set_count, s.pixels, s.channels,
        [=] __device__(size_t set, size_t c) {
            const size_t start = set * s.pixels * s.channels + c;
            Channel channel{start,
                            is_gradient ? float(s.sets[set].moments[c])
                                        : estimated_mean(x + start, s.pixels, s.channels),
                            {}};
            if (is_gradient && relu.terms.data) {
                const Affine terms = relu.terms.of(set);
                channel = {start, channel.centre, {terms.centre[c], terms.scale[c], terms.offset[c]}};
            }
            return channel;
        },
        [=] __device__(const Channel &channel, size_t pixel) {
            const size_t i = channel.start + pixel * s.channels;
            const float value = x[i], deviation = value - channel.centre;
            // Without a fused ReLU, `channel.relu` and its range are zeros, which let every dy through.
            const float term = is_gradient ? relu_gradient(dy[i], value, channel.relu[0], channel.relu[1],
                                                           channel.relu[2], relu.passing)
                                           : deviation;
            return Pair{term, term * deviation};
        },
        [=] __device__(size_t index, size_t c, double first, double second) {
            const PixelSet set = s.sets[index];
            double all[4], own[4] = {is_gradient ? 0
                                                 : estimated_mean(x + index * s.pixels * s.channels + c,
                                                                  s.pixels, s.channels),
                                     0, first, second};
            for (size_t i = 0; i < 4; i++)
                all[i] = set.moments[i * s.channels + c];
            if (is_gradient) {
                second += (float(all[0]) - all[0]) * first; // undoes the rounding of the mean to float32
                all[2] = first + (continues ? all[2] : 0);
                all[3] = second + (continues ? all[3] : 0);
            }
            if (s.group == 1)
                is_gradient ? s.backward(index, set, c, 1, {all, 1})
                            : s.forward(index, set, c, 1, {all, 1}, {own, 1});
            for (size_t i = 0; i < 4; i++) {
                set.moments[i * s.channels + c] = all[i];
                if (!is_gradient && s.group > 1)
                    s.new_moments[(4 * index + i) * s.channels + c] = own[i];
            }
        });
}

void apply_affine(const NormalizationPass &s, const float *x, const float *dy, const ReluGradient relu,
                  const Neuron neuron, const Tensor out) {
    const Divisor channels(s.channels), pixels(s.pixels);
    const AffineTerms all = s.terms;
    for_each_pack(
        out.count(), can_vectorize(s.channels, x, dy, out.data), [=] __device__(size_t i, auto pack) {
            size_t set = i;
            const size_t c = channels.divmod(set);
            pixels.divmod(set);
            const Affine terms = all.of(set);
            const auto values = pack.load(x + i);
            auto incoming = dy ? pack.load(dy + i) : pack;
            if (relu.terms.data) {
                const Affine forward = relu.terms.of(set);
                const auto centre = pack.load(forward.centre + c), scale = pack.load(forward.scale + c),
                           offset = pack.load(forward.offset + c);
                for (size_t lane = 0; lane < pack.size; lane++)
                    incoming[lane] = relu_gradient(incoming[lane], values[lane], centre[lane], scale[lane],
                                                   offset[lane], relu.passing);
            }
            const auto centre = pack.load(terms.centre + c), scale = pack.load(terms.scale + c),
                       offset = pack.load(terms.offset + c);
            const auto dy_centre = dy ? pack.load(terms.dy_centre + c) : pack,
                       dy_scale = dy ? pack.load(terms.dy_scale + c) : pack;
            for (size_t lane = 0; lane < pack.size; lane++) {
                // With stored statistics the scale is 0, and an infinite x must not make the gradient NaN.
                const float source = dy && scale[lane] == 0 ? 0 : values[lane];
                const float value = (source - centre[lane]) * scale[lane] + offset[lane];
                pack[lane] =
                    stored_as(out.format, dy ? value + (incoming[lane] - dy_centre[lane]) * dy_scale[lane]
                                             : neuron(value, c + lane).first);
            }
            pack.store(out.data + i);
        });
}

void run_pass(NormalizationPass s, const OpContext &context, const float *dy, const ReluGradient &relu) {
    const float *x = context.sources.back().data;
    const Workspace new_moments(s.accumulates && !dy ? 8 * s.set_count * s.channels : 0);
    s.new_moments = new_moments.doubles();
    if (s.accumulates)
        (dy ? sum_moments<true> : sum_moments<false>)(s, x, dy, relu, context.run.continues);
    if (!s.accumulates || s.group > 1)
        for_each_group(s, s);
    if (s.normalizes && context.result.data)
        apply_affine(s, x, dy, relu, context.step.neuron && !dy ? Neuron(*context.step.neuron) : Neuron(),
                     context.result);
}

PixelSet set_of(double *moments, const StateParts &parts, double before, double count, float epsilon) {
    PixelSet set{moments, {}, before, count, epsilon};
    std::transform(parts.begin(), parts.end(), set.parts, floats_of);
    return set;
}

void bind_layer(NormalizationPass &s, const LayerWeights &layer) {
    s.gamma = layer.weights->floats();
    s.beta = layer.biases->floats();
    s.means = layer.mean->floats();
    s.variances = layer.variance->floats();
}

// A graph node. The forward operation and its gradient share one SavedForBackward.
void run_in_graph(const OpContext &context, NormalizationPass s) {
    const LayerWeights &forward = context.ir.layers[context.ir.ops[context.forward].layer];
    SavedForBackward &saved = *context.saved;
    if (!saved.terms) {
        saved.moments = make_floats(8 * s.set_count * s.channels);
        saved.terms = make_floats(AffineTerms::floats(s.set_count, s.channels));
    }
    const bool is_stored = context.op.uses_stored_statistics();
    std::vector<PixelSet> sets;
    for (size_t i = 0; i < s.set_count; i++)
        sets.push_back(set_of(reinterpret_cast<double *>(saved.moments->bytes()) + 4 * i * s.channels,
                              context.states->empty() ? StateParts{} : (*context.states)[i], 0,
                              is_stored ? 0 : double(s.pixels), forward.epsilon));
    s.sets = recorder().constants(sets);
    s.group = context.op.kind == MPSNN_NORMALIZATION_GROUP ? s.channels / forward.groups : 1;
    s.normalizes = true;
    s.exports_gradients = context.op.updates != 0;
    s.accumulates = !is_stored || s.exports_gradients;
    bind_layer(s, context.ir.layers[context.op.layer]);
    const Workspace own_terms(s.is_gradient ? AffineTerms::floats(s.set_count, s.channels) : 0);
    s.terms.data = s.is_gradient ? own_terms : saved.terms->floats();
    run_pass(s, context, s.is_gradient ? context.sources[0].data : nullptr,
             context.step.relu_gradient
                 ? ReluGradient{{saved.terms->floats(), s.channels}, *context.step.relu_gradient}
                 : ReluGradient{});
}

void reconcile(const NormalizationPass s) {
    for_each_group(s, [=] __device__(size_t index, size_t first) {
        const PixelSet &set = s.sets[index];
        s.group_in(set.moments, first)
            .statistics(s.group, set.epsilon)
            .reconcile(s.part(set, MPSNN_PART_MEAN, first), s.part(set, MPSNN_PART_VARIANCE, first));
    });
}

// Backpropagates dy through the fused neuron into `to`. It first recomputes the neuron's input.
void neuron_gradient(const OpContext &context, const NormalizationPass s, float *to) {
    for_each_group(s, [=] __device__(size_t index, size_t first) {
        const PixelSet &set = s.sets[index];
        s.group_in(set.moments, first)
            .statistics(s.group, set.epsilon)
            .set_forward_terms(s.terms.of(index, first), s.part(set, MPSNN_PART_WEIGHTS, first),
                               s.part(set, MPSNN_PART_BIASES, first));
    });
    const Tensor &x = context.sources.back(), values{to, x.batch, x.size, MPSNN_FORMAT_FLOAT32};
    apply_affine(s, x.data, nullptr, {}, {}, values);
    apply_neuron(*context.step.neuron, to, context.sources[0].data, values);
}

// A stand-alone kernel, which keeps its moments in states. Instance and group normalization measure and
// normalize in one encode. Batch normalization has a separate kernel for each, forward and backward.
void run_standalone(const OpContext &context, NormalizationPass s) {
    const LayerWeights *layer =
        s.is_gradient || context.op.layer == MPSNN_NO_INDEX ? nullptr : &context.ir.layers[context.op.layer];
    s.normalizes = context.op.family == MPSNN_FAMILY_NORMALIZATION;
    s.exports_gradients = s.accumulates = !s.normalizes || context.op.kind != MPSNN_NORMALIZATION_BATCH;
    const bool measures = s.accumulates && !s.is_gradient;
    std::vector<PixelSet> sets;
    for (const State &state : context.run.states) {
        Moments &m = *state.moments;
        const size_t group =
            layer && context.op.kind == MPSNN_NORMALIZATION_GROUP ? s.channels / layer->groups : 1;
        const double before = measures ? m.add_pixels(s.pixels, context.run.continues, group) : m.count;
        if (s.normalizes && layer)
            m.epsilon = layer->epsilon;
        sets.push_back(set_of(m.means(), state.parts, before, m.count, m.epsilon));
        s.group = m.group;
    }
    s.sets = recorder().constants(sets);
    if (s.normalizes && layer)
        bind_layer(s, *layer);
    const bool has_neuron = s.is_gradient && context.step.neuron;
    const Workspace terms(AffineTerms::floats(s.set_count, s.channels)),
        neuron_dx(has_neuron ? context.sources[0].count() : 0);
    s.terms.data = terms;
    if (sets[0].parts[MPSNN_PART_MEAN] && (!measures || context.run.continues))
        reconcile(s);
    if (has_neuron)
        neuron_gradient(context, s, neuron_dx);
    run_pass(s, context, has_neuron ? neuron_dx : s.is_gradient ? context.sources[0].data : nullptr, {});
}

} // namespace

void run_normalization(const OpContext &context) {
    const Tensor &x = context.sources.back();
    NormalizationPass s{};
    s.set_count = state_count(context.op, x.batch);
    s.channels = s.terms.channels = x.size.channels;
    s.pixels = x.pixels() / s.set_count;
    s.is_gradient = context.op.is_gradient;
    context.run.states.empty() ? run_in_graph(context, s) : run_standalone(context, s);
}

void run_statistics(const OpContext &context) { run_normalization(context); }

} // namespace engine::cuda
