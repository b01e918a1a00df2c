// Apple's encode methods of an optimizer. Each becomes one step, or two for weights and biases.
#include "kernels/gradient_state.h"
#include "training/optimizer.h"

#include <cstring>

using namespace core;

namespace {

bool has_moments(const mpsnn_moments &m, size_t index) {
    return m.momentum[index] || m.velocity[index] || m.maximum_velocity[index];
}

// Apple's header says that moments for the weights alone skip the biases. It does not cover the case of no
// moments, where both are updated.
bool updates_biases(const mpsnn_moments &m) { return has_moments(m, 1) || !has_moments(m, 0); }

class Encode {
public:
    Encode(Optimizer &optimizer, CommandBuffer &commands, const mpsnn_moments &moments)
        : optimizer_(optimizer), commands_(commands), moments_(moments) {}

    void matrices(const Ref<Matrix> &gradient, const Ref<Matrix> &values, const Ref<Matrix> &result) {
        require(!has_moments(moments_, 1),
                "a second set of moments is given; only the state form has biases");
        const auto of = [&](const Ref<Matrix> &matrix, const char *name) {
            return Operand::of(matrix->handle, gradient->kind, &commands_, name);
        };
        add_step({of(gradient, "the gradient"), of(values, "the values"), of(result, "the result")},
                 gradient->kind);
        optimizer_.encode(commands_, steps_, count_);
        // Apple's vector methods leave read counts unchanged.
        if (gradient->kind == MPSNN_KIND_MATRIX)
            count_reads({gradient.get(), values.get()});
    }

    void convolution(GradientState &gradient, WeightsState &source, const WeightsState &result) {
        const char *const names[] = {"convolution_gradient_state", "convolution_source_state"};
        gradient.require_gradients(names[0]);
        const Span &weights = gradient.spans[MPSNN_PART_WEIGHT_GRADIENT],
                   &biases = gradient.spans[MPSNN_PART_BIAS_GRADIENT];
        const bool with_biases = source.biases.buffer && biases.buffer && updates_biases(moments_);
        source.require_counts(weights.count, with_biases ? biases.count : 0, names[1]);
        result.require_counts(source.weights.count, source.biases.count, "result_state");
        states(gradient, source, {source.weights, with_biases ? source.biases : Span{}}, result, names);
    }

    void normalization(GradientState &gradient, GradientState &source, const NormalizationState &result) {
        const bool is_one = &gradient == &source;
        const char *const names[] = {
            is_one ? "batch_normalization_state" : "batch_normalization_gradient_state",
            is_one ? "batch_normalization_state" : "batch_normalization_source_state"};
        gradient.require_class(gradient.is_batch_norm(),
                               "MPSCNNBatchNormalizationState or an MPSCNNConvolutionGradientState",
                               names[0]);
        source.require_class(source.is_batch_norm(), "MPSCNNBatchNormalizationState", names[1]);
        gradient.require_gradients(names[0]);
        require_state(source.spans[MPSNN_PART_WEIGHTS].buffer != nullptr, names[1],
                      " has no gamma and beta; encode the MPSCNNBatchNormalization with it first");
        const Span &gamma = source.spans[MPSNN_PART_WEIGHTS], &beta = source.spans[MPSNN_PART_BIASES];
        result.require_fit(MPSNN_GAMMA_AND_BETA, gamma.count, "result_state");
        states(gradient, source, {gamma, updates_biases(moments_) ? beta : Span{}}, result, names);
    }

private:
    struct Operands {
        Operand gradient, values, result, momentum{}, velocity{}, maximum_velocity{};
    };

    // `values` are the parts of `source` to update.
    void states(GradientState &gradient, State &source, const std::array<Span, 2> &values,
                const ParameterState &result, const char *const (&names)[2]) {
        gradient.require_usable(commands_, names[0]);
        source.require_usable(commands_, names[1]);
        result.require_usable(commands_, "result_state");
        for (size_t index = 0; index < 2 && values[index].buffer; index++)
            add_step({Operand::of(gradient.spans[MPSNN_PART_WEIGHT_GRADIENT + index], names[0]),
                      Operand::of(values[index], names[1]),
                      Operand::of(index == 0 ? result.weights : result.biases, "result_state")},
                     MPSNN_KIND_VECTOR);
        optimizer_.encode(commands_, steps_, count_);
        count_reads({&gradient, &source});
    }

    void add_step(Operands &&given, uint32_t moment_kind) {
        const size_t index = count_;
        const bool adam = optimizer_.rule() == MPSNN_OPTIMIZER_ADAM,
                   descent = optimizer_.rule() == MPSNN_OPTIMIZER_GRADIENT_DESCENT;
        const auto moment = [&](const mpsnn_handle(&pair)[2], bool is_needed, bool is_allowed,
                                const char *name) {
            // The biases must have the same moments as the weights.
            is_needed = is_needed || pair[0];
            is_allowed = is_allowed && (index == 0 || pair[0]);
            const char *whose = index == 0 ? "" : " of the biases";
            require(pair[index] || !is_needed, name, whose, " is missing; this step needs it");
            require(!pair[index] || is_allowed, name, whose, " is given; this step has none");
            return Operand::of(pair[index], moment_kind, &commands_, name);
        };
        Operands &o = operands_[index] = std::move(given);
        o.momentum = moment(moments_.momentum, adam, adam || descent, "the momentum");
        o.velocity = moment(moments_.velocity, !descent, !descent,
                            adam || descent ? "the velocity" : "the sum of squares");
        o.maximum_velocity = moment(moments_.maximum_velocity, false, adam, "the maximum velocity");
        const bool is_in_place = o.values.buffer == o.result.buffer &&
                                 std::memcmp(&o.values.rows, &o.result.rows, sizeof(mpsnn_rows)) == 0;
        o.values.require_like(o.gradient);
        steps_[count_++] = {&o.gradient,         is_in_place ? &o.result : &o.values,
                            &o.momentum,         &o.velocity,
                            &o.maximum_velocity, &o.result};
    }

    Optimizer &optimizer_;
    CommandBuffer &commands_;
    const mpsnn_moments moments_;
    Operands operands_[2];
    OptimizerStep steps_[2];
    size_t count_ = 0;
};

} // namespace

mpsnn_status mpsnn_optimizer_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                    mpsnn_handle gradient, mpsnn_handle values, const mpsnn_moments *moments,
                                    mpsnn_handle result) {
    return call("MPSNNOptimizer", [&] {
        const auto optimizer = find<Optimizer>(handle, "optimizer");
        const ErrorContext error_context(optimizer->class_name);
        const auto commands = optimizer->begin_encode(commands_handle);
        Encode encode(*optimizer, *commands, moments ? *moments : mpsnn_moments{});
        if (find_object(gradient, "the gradient")->kind != MPSNN_KIND_STATE)
            return encode.matrices(find<Matrix>(gradient, "the gradient"), find<Matrix>(values, "the values"),
                                   find<Matrix>(result, "the result"));
        const auto state = find<GradientState>(gradient, "the gradient state");
        if (state->family == MPSNN_FAMILY_CONVOLUTION)
            encode.convolution(*state, *find<WeightsState>(values, "convolution_source_state"),
                               *find<WeightsState>(result, "result_state"));
        else
            encode.normalization(*state, *find<GradientState>(values, "batch_normalization_source_state"),
                                 *find<NormalizationState>(result, "result_state"));
    });
}
