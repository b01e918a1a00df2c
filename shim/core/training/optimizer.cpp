// The optimizers' settings, and the checks and the bookkeeping of their steps.
#include "training/optimizer.h"

#include "base/defaults.h"
#include "class_names.h"
#include "resources/matrix_region.h"
#include "resources/span_ops.h"
#include "runtime/trial.h"
#include "training/prepared_gradient.h"

#include <cmath>

namespace core {
namespace {

// Negative rates and scales are allowed, because programs use them to keep running averages.
void require_parameters(const mpsnn_optimizer &p) {
    require_range(p.kind, 0, MPSNN_OPTIMIZER_ADAM, "kind");
    require_range(p.regularization_type, 0, MPSNN_REGULARIZATION_L2, "regularization_type");
    require_finite(p.learning_rate, "learning_rate");
    require_finite(p.gradient_rescale, "gradient_rescale");
    require_finite(p.regularization_scale, "regularization_scale");
    require_finite(p.momentum_scale, "momentum_scale");
    require_finite(p.epsilon, "epsilon");
    require_finite(p.decay, "decay");
    require(p.beta1 >= 0 && p.beta1 < 1 && p.beta2 >= 0 && p.beta2 < 1, "beta1 is ", p.beta1, " and beta2 ",
            p.beta2, "; each must be at least 0 and below 1");
    require(!p.apply_gradient_clipping || p.gradient_clip_min <= p.gradient_clip_max, "gradient_clip_min is ",
            p.gradient_clip_min, "; it must not exceed gradient_clip_max, ", p.gradient_clip_max);
    require_range(p.time_step, 0, size_limit, "time_step");
}

// Adam's factor on the learning rate, after `earlier` steps.
double bias_correction(const mpsnn_optimizer &p, uint64_t earlier) {
    const auto t = static_cast<double>(earlier + 1);
    return std::sqrt(1 - std::pow(p.beta2, t)) / (1 - std::pow(p.beta1, t));
}

// Calls visit(operand, access) for each operand that has a Buffer.
template <class Visit>
void for_each_operand(const OptimizerStep *steps, size_t count, const Visit &visit) {
    const auto if_given = [&](const Operand *operand, unsigned access) {
        if (operand && operand->buffer)
            visit(*operand, access);
    };
    for (const OptimizerStep *step = steps; step < steps + count; step++) {
        if_given(step->gradient, MemoryAccesses::InPlace);
        if (step->values != step->result)
            if_given(step->values, MemoryAccesses::InPlace);
        for (const Operand *moment : {step->momentum, step->velocity, step->maximum_velocity})
            if_given(moment, MemoryAccesses::Write);
        if_given(step->result, MemoryAccesses::Write | MemoryAccesses::InPlace);
    }
}

// Nearly always each operand has a buffer to itself, and finding that out needs no allocation.
void require_no_overlap(const OptimizerStep *steps, size_t count) {
    std::array<const Storage *, 12> seen;
    size_t seen_count = 0;
    bool may_overlap = false;
    for_each_operand(steps, count, [&](const Operand &operand, unsigned) {
        const auto end = seen.begin() + static_cast<ptrdiff_t>(seen_count);
        may_overlap |=
            end == seen.end() || std::find(seen.begin(), end, operand.buffer->storage.get()) != end;
        if (!may_overlap)
            seen[seen_count++] = operand.buffer->storage.get();
    });
    if (!may_overlap)
        return;
    MemoryAccesses accesses;
    for_each_operand(steps, count, [&](const Operand &operand, unsigned access) {
        const mpsnn_rows &r = operand.rows;
        accesses.add(*operand.buffer, {r.offset, r.rows, r.columns * sizeof(float), r.row_bytes},
                     operand.name, access);
    });
    accesses.require_no_overlap();
}

void record(CommandBuffer &commands, const OptimizerStep &step) {
    for_each_operand(&step, 1, [&](const Operand &operand, unsigned access) {
        Storage &storage = *operand.buffer->storage;
        if (!(access & MemoryAccesses::Write))
            return commands.keep(storage.native);
        // Contents that were valid before the step stay readable until its commit.
        const bool was_valid =
            storage.is_readable() && (&operand != step.result || operand.buffer == step.values->buffer ||
                                      storage.has_committed_contents());
        storage.written_by(commands);
        if (was_valid)
            storage.mark_optimizer_step();
    });
}

} // namespace

// As in Apple's optimizers, only the first vector of a vector operand is used.
Operand Operand::of(mpsnn_handle handle, uint32_t kind, const CommandBuffer *commands, const char *name) {
    if (!handle)
        return {name, nullptr, {}};
    const auto matrix = find<Matrix>(handle, name);
    matrix->require_kind(kind, name);
    if (commands)
        matrix->require_usable(*commands, name);
    if (matrix->descriptor.data_type == MPSNN_DATA_TYPE_FLOAT16)
        fail(MPSNN_ERROR_TYPE, name,
             " has data_type FLOAT16; it must have FLOAT32, which for a recurrent layer's weights takes "
             "use_float32_weights");
    matrix->require_type(MPSNN_DATA_TYPE_FLOAT32, name);
    if (kind == MPSNN_KIND_MATRIX)
        MatrixRegion(matrix, name).require_single();
    return {name, matrix->buffer, matrix->rows()};
}

void Operand::require_like(const Operand &gradient) const {
    require(!*this || (rows.rows == gradient.rows.rows && rows.columns == gradient.rows.columns), name,
            " is ", rows.rows, "x", rows.columns, "; it must be the gradient's ", gradient.rows.rows, "x",
            gradient.rows.columns);
}

Optimizer::Optimizer(const Ref<Device> &owner, const mpsnn_optimizer &given)
    : Kernel(mpsnn_optimizer_class(given.kind), owner), p_(given),
      steps_(std::make_shared<CommitCounter>(CommitCounter::Kind::Steps, given.time_step)) {
    native = make_native(backend().optimizer_create, owner->for_mps(), &p_);
}

Value Optimizer::get(mpsnn_property property) {
    const auto only = [&](uint32_t optimizer, Value value) { return p_.kind == optimizer ? value : Value(); };
    switch (property) {
    case MPSNN_PROPERTY_LEARNING_RATE: return p_.learning_rate;
    case MPSNN_PROPERTY_GRADIENT_RESCALE: return p_.gradient_rescale;
    case MPSNN_PROPERTY_APPLY_GRADIENT_CLIPPING: return p_.apply_gradient_clipping != 0;
    case MPSNN_PROPERTY_GRADIENT_CLIP_MAX: return p_.gradient_clip_max;
    case MPSNN_PROPERTY_GRADIENT_CLIP_MIN: return p_.gradient_clip_min;
    case MPSNN_PROPERTY_REGULARIZATION_SCALE: return p_.regularization_scale;
    case MPSNN_PROPERTY_REGULARIZATION_TYPE: return p_.regularization_type;
    case MPSNN_PROPERTY_MOMENTUM_SCALE: return only(MPSNN_OPTIMIZER_GRADIENT_DESCENT, p_.momentum_scale);
    case MPSNN_PROPERTY_USE_NESTEROV_MOMENTUM:
        return only(MPSNN_OPTIMIZER_GRADIENT_DESCENT, p_.use_nesterov_momentum != 0);
    case MPSNN_PROPERTY_DECAY: return only(MPSNN_OPTIMIZER_RMS_PROP, p_.decay);
    case MPSNN_PROPERTY_BETA1: return only(MPSNN_OPTIMIZER_ADAM, p_.beta1);
    case MPSNN_PROPERTY_BETA2: return only(MPSNN_OPTIMIZER_ADAM, p_.beta2);
    case MPSNN_PROPERTY_TIME_STEP: return only(MPSNN_OPTIMIZER_ADAM, steps_->get());
    case MPSNN_PROPERTY_EPSILON: return p_.kind == MPSNN_OPTIMIZER_GRADIENT_DESCENT ? Value() : p_.epsilon;
    default: return Kernel::get(property);
    }
}

bool Optimizer::set(mpsnn_property property, const Value &value) {
    mpsnn_optimizer changed = p_;
    switch (property) {
    case MPSNN_PROPERTY_LEARNING_RATE: changed.learning_rate = static_cast<float>(value.real()); break;
    case MPSNN_PROPERTY_APPLY_GRADIENT_CLIPPING: changed.apply_gradient_clipping = value.uint() != 0; break;
    case MPSNN_PROPERTY_TIME_STEP: changed.time_step = value.uint(); break;
    default: return Kernel::set(property, value);
    }
    require_parameters(changed);
    if (property == MPSNN_PROPERTY_TIME_STEP)
        steps_->set(changed.time_step);
    p_ = changed;
    return true;
}

mpsnn_optimizer Optimizer::parameters() const {
    mpsnn_optimizer now = p_;
    now.time_step = steps_->get();
    return now;
}

void Optimizer::follow(const Optimizer &leader) {
    p_.learning_rate = leader.p_.learning_rate;
    p_.apply_gradient_clipping = leader.p_.apply_gradient_clipping;
}

void Optimizer::encode(CommandBuffer &commands, const OptimizerStep *steps, size_t count) {
    for (const OptimizerStep *s = steps; s < steps + count; s++)
        for (const Operand *other : {s->values, s->momentum, s->velocity, s->maximum_velocity, s->result})
            if (other)
                other->require_like(*s->gradient);
    require_no_overlap(steps, count);
    for (size_t i = 0; i < count; i++)
        record(commands, steps[i]);
    const bool counts_steps = p_.kind == MPSNN_OPTIMIZER_ADAM;
    p_.time_step = steps_->next();
    const Span scales = counts_steps ? scales_at_commit(commands) : Span{};
    for (const OptimizerStep *step = steps; step < steps + count; step++)
        scales.buffer ? encode_rescaled(commands, *step, scales)
                      : encode_one(commands, *step, step->result->rows);
    if (counts_steps)
        steps_->advance(commands.submission, 1);
}

void Optimizer::encode_one(CommandBuffer &commands, const OptimizerStep &s, const mpsnn_rows &result) const {
    const auto rows = [](const Operand *moment) { return moment ? moment->rows : mpsnn_rows{}; };
    const mpsnn_optimizer_operands operands{s.gradient->rows, s.values->rows,           rows(s.momentum),
                                            rows(s.velocity), rows(s.maximum_velocity), result};
    if (depends_on_order(p_) && !passes_check(*device, "optimizer_order"))
        return encode_in_passes(commands, p_, operands);
    check(backend().optimizer_encode(native.get(), commands.native.get(), &p_, &operands));
}

// Adam's time step is set at the encode. If another open command buffer also has steps, only the commit
// shows which come first. The commit then writes two scales that blend the old and the new values to give
// the right bias correction. Returns an empty span if the time step is already certain.
Span Optimizer::scales_at_commit(CommandBuffer &commands) const {
    const uint64_t own = steps_->pending_in(*commands.submission);
    if (p_.time_step == steps_->committed() + own)
        return {};
    const auto buffer = Buffer::create(device, 2 * sizeof(float), MPSNN_RESOURCE_STORAGE_MODE_SHARED);
    commands.keep(buffer->storage->native);
    // A commit by external code is noticed too late to write the scales, so the encode's time step
    // stands.
    static_cast<float *>(buffer->contents)[1] = 1;
    commands.commit_checks.emplace_back([buffer, own, steps = steps_, p = p_](const CommandBuffer &self) {
        if (self.submission->stage() != Submission::Stage::Open)
            return;
        const double ratio = bias_correction(p, steps->committed() + own) / bias_correction(p, p.time_step);
        float *scales = static_cast<float *>(buffer->contents);
        scales[1] = static_cast<float>(ratio);
        scales[0] = 1 - scales[1];
    });
    return {buffer, 0, 2};
}

void Optimizer::encode_rescaled(CommandBuffer &commands, const OptimizerStep &step,
                                const Span &scales) const {
    const Owner owner(std::static_pointer_cast<CommandBuffer>(commands.shared_from_this()));
    const Workspace stepped(owner, step.result->rows.rows, step.result->rows.columns);
    encode_one(commands, step, stepped.rows);
    blend(owner, step.values->rows, stepped.rows, scales.rows(), step.result->rows);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_optimizer_create(mpsnn_device device, const mpsnn_optimizer *parameters,
                                    mpsnn_kernel *optimizer) {
    return create(mpsnn_optimizer_class(parameters ? parameters->kind : UINT32_MAX), optimizer, [&] {
        mpsnn_optimizer given = pointee(parameters, "parameters");
        require_parameters(given);
        fill_defaults(given);
        return std::make_shared<Optimizer>(find<Device>(device, "device"), given);
    });
}
