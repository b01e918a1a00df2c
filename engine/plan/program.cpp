// Allocates a program's arena and states, and moves images and exported states in and out of them.
#include "plan/program.h"

#include "base/memory_device.h"
#include "formulas/dropout.h"
#include "plan/costs.h"

#include <utility>

namespace engine {
namespace {

std::vector<StateParts> states_of(const Op &op, const GraphIR &ir, size_t batch) {
    if (op.is_gradient || op.layer == MPSNN_NO_INDEX)
        return {};
    StateParts parts;
    if (op.family == MPSNN_FAMILY_CONVOLUTION) {
        parts[MPSNN_PART_WEIGHT_GRADIENT] = op.weight_gradient;
        parts[MPSNN_PART_BIAS_GRADIENT] = op.bias_gradient;
        if (op.exports_state && !op.has_updates) { // nothing computes these gradients, so they stay zero
            const LayerWeights &layer = ir.layers[op.layer];
            parts[MPSNN_PART_WEIGHT_GRADIENT] = make_floats(layer.weights->float_count());
            parts[MPSNN_PART_BIAS_GRADIENT] = make_floats(layer.convolution.output_channels);
        }
        return {parts};
    }
    const size_t channels = ir.layers[op.layer].weights->float_count(), count = state_count(op, batch);
    const bool is_batch = op.kind == MPSNN_NORMALIZATION_BATCH;
    if (!op.exports_state && !op.has_updates)
        return {};
    for (size_t part = 0; part <= (is_batch ? MPSNN_PART_VARIANCE : MPSNN_PART_BIASES); part++)
        parts[part] = make_floats(channels);
    std::vector<StateParts> states(count, parts);
    for (size_t i = 0; op.exports_state && !op.attributes.is_standalone && !is_batch && i < count; i++)
        for (size_t part : {MPSNN_PART_MEAN, MPSNN_PART_VARIANCE})
            states[i][part] = make_floats(channels);
    if (op.has_updates || !is_batch)
        for (StateParts &state : states)
            for (size_t part : {MPSNN_PART_WEIGHT_GRADIENT, MPSNN_PART_BIAS_GRADIENT})
                state[part] = make_floats(channels);
    return states;
}

void for_each_buffer(const std::vector<mpsnn_state_parts> &states, void (Buffer::*call)()) {
    for (const mpsnn_state_parts &state : states)
        for (const mpsnn_state_part &part : state.parts)
            if (part.buffer)
                (as<Buffer>(part.buffer).*call)();
}

} // namespace

Program::Program(std::shared_ptr<GraphIR> ir, Plan plan, WorkspaceMode mode)
    : ir_(std::move(ir)), plan_(std::move(plan)), mode_(mode),
      arena_(mode == WorkspaceMode::Owned ? make_floats(plan_.arena_floats) : nullptr),
      pointers_(ir_->images.size()), lent_(ir_->ops.size()) {
    for (const Op &op : ir_->ops)
        states_.push_back(states_of(op, *ir_, plan_.batch_size));
    for (const Step &step : plan_.steps)
        costs_.push_back(cost_of(*ir_, plan_, step));
}

Program::~Program() {
    for (const auto &states : lent_)
        for_each_buffer(states, &Buffer::release);
}

const std::vector<mpsnn_state_parts> &Program::lend_states(uint32_t op) {
    if (lent_[op].empty()) {
        std::vector<StateParts> states = states_[op];
        if (const Op &forward = ir_->ops[op]; forward.family == MPSNN_FAMILY_CONVOLUTION) {
            // The update gets the live weights, which saves a copy in every training step.
            states[0][MPSNN_PART_WEIGHTS] = ir_->layers[forward.layer].weights;
            states[0][MPSNN_PART_BIASES] = ir_->layers[forward.layer].biases;
        }
        lent_[op] = to_state_parts(states, true);
    }
    for_each_buffer(lent_[op], &Buffer::retain);
    return lent_[op];
}

State Program::make_export(uint32_t op, size_t index, Memory::When when) const {
    State state;
    const auto make = [&](size_t floats) {
        state.bytes += floats * sizeof(float);
        return make_floats(floats, when);
    };
    for (size_t part = 0; !states(op).empty() && part < state.parts.size(); part++)
        if (const auto &memory = states(op)[index][part])
            state.parts[part] = make(memory->float_count());
    const Op &forward = ir_->ops[op];
    if (forward.family == MPSNN_FAMILY_NORMALIZATION) {
        const mpsnn_size &size = plan_.shapes[forward.result].size;
        const LayerWeights &layer = ir_->layers[forward.layer];
        const size_t images = plan_.batch_size / state_count(forward, plan_.batch_size);
        state.pixels_measured =
            forward.uses_stored_statistics() ? 0 : double(images * size.width * size.height);
        state.group = forward.kind == MPSNN_NORMALIZATION_GROUP ? size.channels / layer.groups : 1;
        state.epsilon = layer.epsilon;
    }
    if (forward.family == MPSNN_FAMILY_DROPOUT)
        state.mask = make(elements(mask_size(forward.parameters.dropout, plan_.shapes[forward.result].size)));
    return state;
}

float *Program::in_arena(uint32_t image) const {
    return plan_.offsets[image] == Plan::no_offset ? nullptr : arena_->floats() + plan_.offsets[image];
}

// Contiguous batches of float32 images bypass the arena, and are read and written in place.
void Program::load(const RunArgs &run) {
    profile_notes.has_new_plan = std::exchange(is_new_, false);
    const size_t count = plan_.batch_size;
    for (uint32_t image = 0; image < pointers_.size(); image++)
        pointers_[image] = in_arena(image);
    for (size_t i = 0; i < ir_->outputs.size(); i++)
        if (const uint32_t image = ir_->outputs[i];
            float *own = run.batch_of(run.outputs, i, count).as_floats(plan_.shapes[image].size))
            pointers_[image] = own;
    for (size_t i = 0; i < ir_->sources.size(); i++) {
        const uint32_t image = ir_->sources[i];
        const Batch batch = run.batch_of(run.sources, i, count);
        if (!pointers_[image])
            continue;
        if (float *own = batch.as_floats(plan_.shapes[image].size))
            pointers_[image] = own;
        else
            MemoryDevice::current().load(batch, {0, 0, 0, 0, plan_.shapes[image].size}, pointers_[image]);
    }
}

void Program::compute_at(const std::vector<float *> &pointers, const RunArgs &run) {
    profile_notes.has_new_plan |= std::exchange(is_new_, false);
    std::copy(pointers.begin(), pointers.end(), pointers_.begin());
    compute(0, run);
}

void Program::store(const RunArgs &run) const {
    MemoryDevice &device = MemoryDevice::current();
    const size_t count = plan_.batch_size;
    for (size_t i = 0; i < ir_->outputs.size(); i++)
        if (const uint32_t image = ir_->outputs[i]; pointers_[image] == in_arena(image))
            device.store(run.batch_of(run.outputs, i, count), {0, 0, 0, 0, plan_.shapes[image].size},
                         pointers_[image]);
    for (const auto &[op, index, state] : run.exports) {
        for (size_t part = 0; part < state.parts.size(); part++)
            if (const auto &memory = state.parts[part])
                device.copy_rounded(states(op)[index][part]->floats(), memory->floats(),
                                    memory->float_count(), MPSNN_FORMAT_FLOAT32);
        if (state.mask)
            device.draw_mask(ir_->ops[op].parameters.dropout, op, run.first_image + index, *state.mask);
    }
}

} // namespace engine
