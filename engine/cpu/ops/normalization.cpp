// Batch, instance and group normalization in a graph, where the forward step saves its statistics for the
// gradient. normalization_standalone.cpp has the kernels that pass them in gradient states.
#include "cpu/ops/normalization_loops.h"

namespace engine::cpu {
namespace {

class Normalization {
public:
    explicit Normalization(const OpContext &context)
        : op_(context.op), layer_(context.ir.layers[op_.layer]),
          forward_layer_(op_.is_gradient ? context.ir.layers[context.ir.ops[op_.forward].layer] : layer_),
          saved_(*context.saved), x_(context.sources.back()), result_(context.result),
          neuron_(context.step.neuron),
          loops_(x_, op_.is_gradient ? context.sources[0].data : TensorPointer(), state_count(op_, x_.batch),
                 context.step.relu_gradient ? &saved_ : nullptr,
                 context.step.relu_gradient.value_or(ReluRange{})),
          channels_(x_.size.channels),
          group_(op_.kind == MPSNN_NORMALIZATION_GROUP ? channels_ / forward_layer_.groups : 1) {
        if (!op_.is_gradient)
            saved_.terms = loops_.terms();
    }

    void operator()(const RunArgs &) const { op_.is_gradient ? backward() : forward(); }

private:
    void forward() const {
        const bool is_stored = op_.uses_stored_statistics();
        if (is_stored) {
            std::copy_n(layer_.mean->floats(), channels_, saved_.means.data());
            std::copy_n(layer_.variance->floats(), channels_, saved_.variances.data());
        } else {
            loops_.estimate_means(saved_.means.data());
            loops_.sum(saved_.means.data());
        }
        loops_.map(result_, neuron_, [&](size_t set, const Affine &terms) {
            if (!is_stored)
                statistics(set).from_sums(loops_.collect(set), loops_.pixels);
            statistics(set).set_forward_terms(terms, layer_.weights->floats(), layer_.biases->floats());
        });
        if (saved_.states.empty())
            return;
        export_gamma_and_beta(layer_, saved_.states[0]); // all the states of a batch share these parts
        for (size_t set = 0; set < saved_.states.size(); set++)
            export_statistics(statistics(set), saved_.states[set]);
    }

    void backward() const {
        const bool is_stored = op_.uses_stored_statistics();
        if (!is_stored || op_.updates)
            loops_.sum(saved_.means.data());
        loops_.map(result_, std::nullopt, [&](size_t set, const Affine &terms) {
            const Sums sums = loops_.collect(set);
            if (op_.updates)
                export_gradients(statistics(set), saved_.states[set], sums);
            statistics(set).set_gradient_terms(terms, layer_.weights->floats(), sums,
                                               is_stored ? 0 : static_cast<double>(loops_.pixels));
        });
    }

    Statistics statistics(size_t set) const {
        return {saved_.means.data() + set * channels_,
                saved_.variances.data() + set * channels_,
                {0, channels_},
                group_,
                forward_layer_.epsilon};
    }

    const Op &op_;
    const LayerWeights &layer_, &forward_layer_;
    SavedForBackward &saved_;
    Tensor x_, result_;
    std::optional<mpsnn_neuron> neuron_;
    NormalizationLoops loops_;
    size_t channels_, group_;
};

} // namespace

Kernel build_normalization(const OpContext &context) {
    const bool has_states =
        context.op.attributes.is_standalone && (context.op.is_gradient || context.op.exports_state);
    return has_states ? build_standalone_normalization(context) : Normalization(context);
}

} // namespace engine::cpu
