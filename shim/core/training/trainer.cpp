// A layer's optimizer step, weight decay and running averages, all made of the optimizers' own steps.
#include "training/trainer.h"

#include "base/defaults.h"
#include "kernels/gradient_state.h"
#include "ops/shared_weights.h"
#include "resources/span_ops.h"

namespace core {
namespace {

constexpr const char *trainer_class = "trainer";
constexpr double default_average_momentum = 0.1;

// Checks vectors, or matrices. `commands` is null for those that the trainer keeps, which must be permanent.
std::vector<Operand> operands_of(const mpsnn_handle *handles, size_t count, const Device &device,
                                 const CommandBuffer *commands, const char *name) {
    std::vector<Operand> operands;
    for (const Ref<Matrix> &each : find_all<Matrix>(handles, count, name)) {
        each->require_device(device, name);
        require(commands || !each->buffer->read_count, name, " is a temporary; it must be permanent");
        operands.push_back(Operand::of(each->handle, each->kind, commands, name));
    }
    return operands;
}

Trainer::Terms terms_of(const Span &first, const Span &second, const char *name) {
    return {Operand::of(first, name), Operand::of(second, name)};
}

} // namespace

Trainer::Trainer(Ref<Optimizer> leader, const mpsnn_trainer &given)
    : Kernel(trainer_class, leader->device), leader_(std::move(leader)),
      own_(std::make_shared<Optimizer>(device, leader_->parameters())),
      has_momentum_(
          own_->rule() == MPSNN_OPTIMIZER_ADAM ||
          (own_->rule() == MPSNN_OPTIMIZER_GRADIENT_DESCENT && own_->parameters().momentum_scale != 0)),
      has_velocity_(own_->rule() != MPSNN_OPTIMIZER_GRADIENT_DESCENT), is_unbiased_(given.unbiased_variance),
      average_momentum_(given.average_momentum),
      moments_(operands_of(given.moments, given.moment_count, *device, nullptr, "a moment")) {
    native = own_->native;
    default_to(average_momentum_, default_average_momentum);
    require(average_momentum_ >= 0 && average_momentum_ <= 1, "average_momentum is ", average_momentum_,
            "; it must be from 0 to 1");
    require_range(given.unbiased_variance, 0, 1, "unbiased_variance");
}

Value Trainer::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_TIME_STEP: return own_->get(property);
    case MPSNN_PROPERTY_WEIGHT_DECAY: return weight_decay_;
    case MPSNN_PROPERTY_COLLECTED: return collected_;
    default: return Kernel::get(property);
    }
}

bool Trainer::set(mpsnn_property property, const Value &value) {
    if (property != MPSNN_PROPERTY_WEIGHT_DECAY)
        return property == MPSNN_PROPERTY_TIME_STEP ? own_->set(property, value)
                                                    : Kernel::set(property, value);
    require(value.real() >= 0 && std::isfinite(value.real()), "weight_decay is ", value.real(),
            "; it must be finite, and at least 0");
    weight_decay_ = value.real();
    return true;
}

void Trainer::descend(CommandBuffer &commands, Ref<Optimizer> &optimizer, float rate, float rescale,
                      float pull, const Operand &gradient, const Operand &values, const Operand &result) {
    if (!optimizer || optimizer->parameters().gradient_rescale != rescale) { // Apple's cannot change that
        mpsnn_optimizer p{};
        p.gradient_rescale = rescale;
        p.regularization_type = pull != 0 ? MPSNN_REGULARIZATION_L2 : MPSNN_REGULARIZATION_NONE;
        p.regularization_scale = pull;
        p.gradient_clip_max = 1;
        p.gradient_clip_min = -1;
        p.learning_rate = rate;
        optimizer = std::make_shared<Optimizer>(device, p);
    }
    const Ref<Optimizer> held = optimizer;
    held->set_learning_rate(rate);
    commands.keep(held->native);
    const OptimizerStep step{&gradient, &values, nullptr, nullptr, nullptr, &result};
    held->encode(commands, &step, 1);
}

void Trainer::make_moments(const Operand *values, size_t count) {
    std::vector<Operand> made;
    for (size_t i = 0; i < count * (has_momentum_ + has_velocity_); i++) {
        const mpsnn_rows &like = values[i % count].rows;
        const Span zeros = new_span(Owner(device), like.rows * like.columns, nullptr);
        made.push_back({"a moment",
                        zeros.buffer,
                        {zeros.native(), 0, like.rows, like.columns, like.columns * sizeof(float)}});
    }
    moments_ = std::move(made);
}

void Trainer::step(CommandBuffer &commands, const Operand *gradients, const Operand *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i].require_like(gradients[i]);
    if (is_collecting()) {
        require(count == totals_.size(), "the step has ", count,
                " tensors; it must have one for each of the ", totals_.size(),
                " totals that are being collected");
        for (size_t i = 0; i < count; i++)
            totals_[i].require_like(gradients[i]);
        collected_ |= 1 << MPSNN_GAMMA_AND_BETA;
        for (size_t i = 0; i < count && i < totals_.size(); i++) {
            const Operand total = totals_[i];
            descend(commands, adder_, scale_, -1, 0, gradients[i], total, total);
        }
        return;
    }
    if (moments_.empty())
        make_moments(values, count);
    const size_t wanted = count * (has_momentum_ + has_velocity_);
    require(moments_.size() == wanted, "the trainer has ", moments_.size(), " moments; for ", count,
            " tensors it must have ", wanted);
    for (size_t i = 0; i < wanted; i++)
        moments_[i].require_like(gradients[i % count]);
    own_->follow(*leader_);
    // With the values as their own gradient, descent shrinks them.
    for (size_t i = 0; weight_decay_ != 0 && i < count; i++)
        descend(commands, decayer_, static_cast<float>(own_->learning_rate() * weight_decay_), 1, 0,
                values[i], values[i], values[i]);
    OptimizerStep few[2];
    std::vector<OptimizerStep> many(count > std::size(few) ? count : 0);
    OptimizerStep *steps = many.empty() ? few : many.data();
    for (size_t i = 0; i < count; i++)
        steps[i] = {&gradients[i],
                    &values[i],
                    has_momentum_ ? &moments_[i] : nullptr,
                    has_velocity_ ? &moments_[wanted - count + i] : nullptr,
                    nullptr,
                    &values[i]};
    commands.keep(own_->native);
    own_->encode(commands, steps, count);
}

// Each step computes average -= momentum * (average - factor * statistic).
void Trainer::average(CommandBuffer &commands, const Terms &statistics, const Terms &running,
                      uint64_t samples) {
    const double n = is_unbiased_ ? static_cast<double>(samples) : 1,
                 factors[] = {1, n / std::max(n - 1, 1.0)};
    const bool collects = is_collecting();
    require(!collects || !averages_.empty(),
            "the trainer collects no averages; give it two vectors for them");
    const Terms copies = collects ? Terms{averages_[0], averages_[1]} : Terms{};
    const Terms &to = collects ? copies : running,
                &from = collects && collected_ & 1 << MPSNN_MEAN_AND_VARIANCE ? copies : running;
    for (size_t i = 0; i < 2; i++)
        descend(commands, averagers_[i], average_momentum_, static_cast<float>(-factors[i]), 1, statistics[i],
                from[i], to[i]);
    collected_ |= uint32_t{collects} << MPSNN_MEAN_AND_VARIANCE;
}

void Trainer::update(CommandBuffer &commands, uint32_t pair, const Terms *terms, size_t count,
                     const ParameterState &values, uint64_t samples) {
    const Terms own = terms_of(values.weights, values.biases, "the layer's values");
    if (pair == MPSNN_MEAN_AND_VARIANCE)
        return average(commands, terms[0], own, samples);
    const size_t tensors = own[1] && terms[0][1] ? 2 : 1;
    if (count == 1)
        return step(commands, terms[0].data(), own.data(), tensors);
    const Owner owner(std::static_pointer_cast<CommandBuffer>(commands.shared_from_this()));
    Terms sums;
    for (size_t i = 0; i < tensors; i++) {
        std::vector<mpsnn_matrix_view> views;
        for (const Terms *each = terms; each < terms + count; each++) {
            own[i].require_like((*each)[i]);
            if ((*each)[i].buffer)
                commands.keep((*each)[i].buffer->storage->native);
            views.push_back(view_of((*each)[i].rows));
        }
        const Workspace total(owner, 1, own[i].rows.columns);
        sum_regions(commands, views, view_of(total.rows), 1, total.rows.columns);
        sums[i] = {"the sum of the gradients", total.buffer, total.rows};
    }
    step(commands, sums.data(), own.data(), tensors);
}

void Trainer::collect(std::vector<Operand> totals, std::vector<Operand> averages, float scale) {
    if (!totals.empty() || !averages.empty())
        collected_ = 0;
    totals_ = std::move(totals);
    averages_ = std::move(averages);
    scale_ = scale;
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_trainer_create(const mpsnn_trainer *parameters, mpsnn_kernel *trainer) {
    return create("mpsnn_trainer_create", trainer, [&] {
        const mpsnn_trainer given = pointee(parameters, "parameters");
        return std::make_shared<Trainer>(find<Optimizer>(given.optimizer, "optimizer"), given);
    });
}

mpsnn_status mpsnn_data_source_train(mpsnn_data_source handle, mpsnn_kernel trainer_handle, uint32_t pairs) {
    return call("mpsnn_data_source_train", [&] {
        const auto source = find<DataSource>(handle, "source");
        const auto trainer = find<Trainer>(trainer_handle, "trainer");
        require_bits(pairs, source->is_normalization ? 3 : 1, "pairs");
        require_state(!trainer->sole_source || trainer->sole_source == handle,
                      "the trainer already has another layer's moments; make a trainer for each layer, all "
                      "from one optimizer");
        if (!source->has_load_callback() && !source->is_shared())
            share_stored_values(*source, trainer->device);
        for (uint32_t pair = 0; pair < 2; pair++)
            if (pairs >> pair & 1)
                trained_values(*source, pair, *trainer->device);
        trainer->sole_source = source->has_load_callback() ? 0 : handle;
        source->trainer = trainer;
        source->trained_pairs = pairs;
    });
}

mpsnn_status mpsnn_trainer_update(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                  const mpsnn_state *handles, size_t count, mpsnn_state values_handle) {
    return call("the layer's update", [&] {
        const auto trainer = find<Trainer>(handle, "trainer");
        const auto commands = trainer->begin_encode(commands_handle);
        const auto states = find_all<GradientState>(handles, count, "the gradient state");
        require(count > 0, "count is 0; an update needs at least one state");
        GradientState &first = *states[0];
        const bool convolves = first.family == MPSNN_FAMILY_CONVOLUTION;
        first.require_class(convolves || first.family == MPSNN_FAMILY_NORMALIZATION,
                            "MPSCNNConvolutionGradientState, or a normalization's state",
                            "the gradient state");
        const auto statistics = convolves ? nullptr : find<NormalizationState>(values_handle, "values");
        const Ref<ParameterState> values =
            convolves ? Ref<ParameterState>(find<WeightsState>(values_handle, "values")) : statistics;
        const uint32_t pair = convolves ? 0 : statistics->pair();
        const bool serves_batch = convolves || first.is_batch_norm();
        require(count == 1 || !serves_batch, "count is ", count, "; one ", first.class_name,
                " serves the whole batch");
        values->require_usable(*commands, "values");
        const size_t part = pair == MPSNN_MEAN_AND_VARIANCE ? MPSNN_PART_MEAN : MPSNN_PART_WEIGHT_GRADIENT;
        std::vector<Trainer::Terms> terms;
        for (const Ref<GradientState> &state : states) {
            state->require_class(state->family == first.family && state->node_kind == first.node_kind,
                                 first.class_name, "a gradient state");
            if (pair == MPSNN_GAMMA_AND_BETA)
                state->require_gradients("the gradient state");
            require_state(state->spans[part].buffer != nullptr,
                          "the state has no batch statistics; it must be "
                          "a batch normalization's, after its statistics were computed");
            state->require_usable(*commands, "the gradient state");
            terms.push_back(terms_of(state->spans[part], state->spans[part + 1], "the gradient state"));
        }
        trainer->update(*commands, pair, terms.data(), count, *values, first.sample_count);
        // As in Apple's optimizers, only a step that takes the state itself counts as a read of it.
        if (serves_batch && pair == MPSNN_GAMMA_AND_BETA && trainer->is_plain())
            count_reads({&first});
    });
}

mpsnn_status mpsnn_trainer_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                  const mpsnn_handle *gradients, const mpsnn_handle *values, size_t count) {
    return call("the layer's update", [&] {
        const auto trainer = find<Trainer>(handle, "trainer");
        const auto commands = trainer->begin_encode(commands_handle);
        require(count > 0, "count is 0; a step needs at least one tensor");
        const auto terms = operands_of(gradients, count, *trainer->device, commands.get(), "the gradient"),
                   own = operands_of(values, count, *trainer->device, commands.get(), "the values");
        const auto read = find_all<Matrix>(gradients, count, "the gradient");
        trainer->step(*commands, terms.data(), own.data(), count);
        for (const Ref<Matrix> &each : read)
            if (each->kind == MPSNN_KIND_MATRIX) // as in mpsnn_optimizer_encode()
                count_reads({each.get()});
    });
}

mpsnn_status mpsnn_trainer_collect(mpsnn_kernel handle, const mpsnn_handle *totals, size_t count,
                                   const mpsnn_vector *averages, size_t average_count, float scale) {
    return call("mpsnn_trainer_collect", [&] {
        const auto trainer = find<Trainer>(handle, "trainer");
        require_finite(scale, "scale");
        require(average_count == 0 || average_count == 2, "average_count is ", average_count,
                "; it must be 0 or 2");
        trainer->collect(operands_of(totals, count, *trainer->device, nullptr, "a total"),
                         operands_of(averages, average_count, *trainer->device, nullptr, "an average"),
                         scale);
    });
}
