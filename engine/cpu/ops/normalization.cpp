// Batch, instance and group normalization, where both directions share a record.
#include "cpu/ops/sweeps.h"

namespace engine::cpu {
namespace {

class Normalization {
public:
    explicit Normalization(const Site &site)
        : op_(site.op), layer_(site.model.layers[op_.layer]),
          forward_layer_(op_.is_gradient ? site.model.layers[site.model.ops[op_.forward].layer] : layer_),
          record_(*site.record), x_(site.sources.back()), result_(site.result), neuron_(site.step.neuron),
          sweeps_(x_, op_.is_gradient ? site.sources[0].data : Place(), op_.state_count(x_.batch),
                  site.step.is_gated ? &record_ : nullptr),
          channels_(x_.size.channels),
          group_(op_.kind == MPSNN_NORMALIZATION_GROUP ? channels_ / forward_layer_.groups : 1) {
        if (!op_.is_gradient) {
            record_.terms = sweeps_.terms();
            record_.format = result_.format;
        }
    }

    void operator()(const Run &) const { op_.is_gradient ? backward() : forward(); }

private:
    void forward() const {
        const bool is_stored = op_.uses_stored_statistics();
        if (is_stored) {
            std::copy_n(layer_.mean->floats(), channels_, record_.means.data());
            std::copy_n(layer_.variance->floats(), channels_, record_.variances.data());
        } else {
            sweeps_.guess(record_.means.data());
            sweeps_.sum(record_.means.data());
        }
        sweeps_.map(result_, neuron_, [&](size_t set, const Affine &terms) {
            if (!is_stored)
                statistics(set).take(sweeps_.collect(set), sweeps_.pixels);
            statistics(set).set_forward_terms(terms, layer_.weights->floats(), layer_.biases->floats());
        });
        if (record_.states.empty())
            return;
        // The states of a batch share these parts.
        show_gamma_and_beta(layer_, record_.states[0]);
        show(statistics(0), record_.states[0]);
    }

    void backward() const {
        const bool is_stored = op_.uses_stored_statistics();
        if (!is_stored || op_.updates)
            sweeps_.sum(record_.means.data());
        sweeps_.map(result_, std::nullopt, [&](size_t set, const Affine &terms) {
            const Sums sums = sweeps_.collect(set);
            if (op_.updates)
                show_gradients(statistics(set), record_.states[set], sums);
            statistics(set).set_gradient_terms(terms, layer_.weights->floats(), sums,
                                               is_stored ? 0 : static_cast<double>(sweeps_.pixels));
        });
    }

    Statistics statistics(size_t set) const {
        return {record_.means.data() + set * channels_,
                record_.variances.data() + set * channels_,
                {0, channels_},
                group_,
                forward_layer_.epsilon};
    }

    const Op &op_;
    const Layer &layer_, &forward_layer_;
    Record &record_;
    Tensor x_, result_;
    std::optional<mpsnn_neuron> neuron_;
    Sweeps sweeps_;
    size_t channels_, group_;
};

} // namespace

Kernel build_normalization(const Site &site) {
    const bool has_states =
        site.op.attributes.is_standalone && (site.op.is_gradient || site.op.exports_state);
    return has_states ? build_normalization_pass(site) : Normalization(site);
}

} // namespace engine::cpu
