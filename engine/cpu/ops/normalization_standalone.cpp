// The stand-alone normalization kernels, which pass statistics in gradient states. Instance and group
// normalization sum and map in one kernel. Batch normalization has a kernel for each, forward and backward.
#include "cpu/ops/normalization_loops.h"

namespace engine::cpu {
namespace {

class StandaloneNormalization {
public:
    explicit StandaloneNormalization(const OpContext &context)
        : op_(context.op), layer_(op_.layer == MPSNN_NO_INDEX ? nullptr : &context.ir.layers[op_.layer]),
          x_(context.sources.back()), result_(context.result),
          given_dy_(op_.is_gradient ? context.sources[0].data : TensorPointer()),
          neuron_(context.step.neuron), workspace_(context.workspace), channels_(x_.size.channels),
          loops_(x_, TensorPointer(dy_.get()), state_count(op_, x_.batch), nullptr),
          means_(loops_.sets * channels_), variances_(means_.size()) {
        if (op_.is_gradient && neuron_) {
            forward_loops_.emplace(x_, TensorPointer(), loops_.sets, nullptr);
            context.workspace.reserve(Workspace::Staged, x_.count());
        }
    }

    void operator()(const RunArgs &run) {
        for (const State &state : run.states) {
            // Allocate deferred memory now, since a task cannot throw.
            for (const auto &part : state.parts)
                if (part)
                    part->bytes();
            statistics_of(state).reconcile(floats_of(state.parts[MPSNN_PART_MEAN]),
                                           floats_of(state.parts[MPSNN_PART_VARIANCE]));
        }
        const bool maps = op_.family == MPSNN_FAMILY_NORMALIZATION,
                   sums = !maps || op_.kind != MPSNN_NORMALIZATION_BATCH;
        if (op_.is_gradient)
            *dy_ = neuron_ ? through_neuron(run) : given_dy_;
        if (sums)
            op_.is_gradient ? sum_gradients(run) : measure(run);
        if (maps)
            op_.is_gradient ? map_gradients(run) : normalize(run);
    }

private:
    Statistics statistics_of(const State &state) const {
        const Moments &m = *state.moments;
        return {m.means(), m.variances(), {0, channels_}, m.group, m.epsilon};
    }
    static Sums sums_of(const State &state) { return {state.moments->first(), state.moments->second()}; }

    void measure(const RunArgs &run) {
        const size_t group = layer_ && op_.kind == MPSNN_NORMALIZATION_GROUP ? channels_ / layer_->groups : 1;
        const auto own = [&](size_t set) {
            return Statistics{
                &means_[set * channels_], &variances_[set * channels_], {0, channels_}, group, 0};
        };
        loops_.estimate_means(means_.data());
        loops_.sum(means_.data());
        for (size_t set = 0; set < loops_.sets; set++) {
            const State &state = run.states[set];
            Moments &moments = *state.moments;
            const double before = moments.add_pixels(loops_.pixels, run.continues, group);
            if (before == 0)
                std::fill_n(moments.first(), 2 * channels_, 0.0);
            own(set).from_sums(loops_.collect(set), loops_.pixels);
            statistics_of(state).merge(before, own(set), static_cast<double>(loops_.pixels));
            export_statistics(statistics_of(state), state.parts);
        }
    }

    void map_forward(const RunArgs &run, const NormalizationLoops &loops, const Tensor &result,
                     const std::optional<mpsnn_neuron> &neuron) const {
        loops.map(result, neuron, [&](size_t set, const Affine &terms) {
            const StateParts &parts = run.states[set].parts;
            statistics_of(run.states[set])
                .set_forward_terms(terms, parts[MPSNN_PART_WEIGHTS]->floats(),
                                   parts[MPSNN_PART_BIASES]->floats());
        });
    }

    void normalize(const RunArgs &run) const {
        for (const State &state : run.states) {
            Moments &moments = *state.moments;
            moments.epsilon = layer_->epsilon;
            export_gamma_and_beta(*layer_, state.parts);
            if (moments.count > 0)
                continue;
            std::copy_n(layer_->mean->floats(), channels_, moments.means());
            std::copy_n(layer_->variance->floats(), channels_, moments.variances());
            export_statistics(statistics_of(state), state.parts);
        }
        map_forward(run, loops_, result_, neuron_);
    }

    // Backpropagates dy through the fused neuron, after recomputing the neuron's input.
    float *through_neuron(const RunArgs &run) const {
        float *values = workspace_[Workspace::Staged];
        map_forward(run, *forward_loops_, {TensorPointer(values), x_.batch, x_.size, MPSNN_FORMAT_FLOAT32},
                    std::nullopt);
        parallel_ranges(x_.pixels(), channels_, [&](size_t begin, size_t end) {
            const size_t at = begin * channels_;
            isa().neuron_gradient(*neuron_, values + at, given_dy_ + at, values + at,
                                  (end - begin) * channels_);
        });
        return values;
    }

    void sum_gradients(const RunArgs &run) {
        for (size_t set = 0; set < loops_.sets; set++)
            std::copy_n(run.states[set].moments->means(), channels_, &means_[set * channels_]);
        loops_.sum(means_.data());
        for (size_t set = 0; set < loops_.sets; set++) {
            const State &state = run.states[set];
            const Sums sums = loops_.collect(set);
            Moments &total = *state.moments;
            for (size_t c = 0; c < channels_; c++) {
                total.first()[c] = sums.first[c] + (run.continues ? total.first()[c] : 0);
                total.second()[c] = sums.second[c] + (run.continues ? total.second()[c] : 0);
            }
            export_gradients(statistics_of(state), state.parts, sums_of(state));
        }
    }

    void map_gradients(const RunArgs &run) const {
        loops_.map(result_, std::nullopt, [&](size_t set, const Affine &terms) {
            const State &state = run.states[set];
            statistics_of(state).set_gradient_terms(terms, state.parts[MPSNN_PART_WEIGHTS]->floats(),
                                                    sums_of(state), state.moments->count);
        });
    }

    const Op &op_;
    const LayerWeights *layer_; // only a forward normalization has one
    Tensor x_, result_;
    TensorPointer given_dy_;
    // The gradient that the loops read; null in a forward pass.
    std::shared_ptr<float *> dy_ = std::make_shared<float *>();
    std::optional<mpsnn_neuron> neuron_;
    const Workspace &workspace_;
    size_t channels_;
    NormalizationLoops loops_;
    std::optional<NormalizationLoops> forward_loops_;
    std::vector<double> means_, variances_; // this encode's own, indexed by set and channel
};

} // namespace

Kernel build_standalone_normalization(const OpContext &context) { return StandaloneNormalization(context); }

Kernel build_statistics(const OpContext &context) { return StandaloneNormalization(context); }

} // namespace engine::cpu
