#include "cpu/program.h"

#include "cpu/kernels.h"
#include "cpu/threads.h"

#include <stdexcept>

namespace engine::cpu {
namespace {

Kernel build(const Site &site) {
    switch (site.op.family) {
    case MPSNN_FAMILY_CONVOLUTION: return build_convolution(site);
    case MPSNN_FAMILY_NEURON: return build_neuron(site);
    case MPSNN_FAMILY_POOLING: return build_pooling(site);
    case MPSNN_FAMILY_DROPOUT: return build_dropout(site);
    case MPSNN_FAMILY_SOFT_MAX: return build_soft_max(site);
    case MPSNN_FAMILY_LOSS: return build_loss(site);
    case MPSNN_FAMILY_YOLO_LOSS: return build_yolo_loss(site);
    case MPSNN_FAMILY_FORWARD_LOSS: return build_forward_loss(site);
    case MPSNN_FAMILY_INITIAL_GRADIENT: return build_initial_gradient(site);
    case MPSNN_FAMILY_NORMALIZATION: return build_normalization(site);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return build_local_normalization(site);
    case MPSNN_FAMILY_ARITHMETIC: return build_arithmetic(site);
    case MPSNN_FAMILY_CONCATENATION: return build_concatenation(site);
    case MPSNN_FAMILY_RESHAPE: return build_reshape(site);
    case MPSNN_FAMILY_PAD: return build_pad(site);
    case MPSNN_FAMILY_UPSAMPLING: return build_upsampling(site);
    case MPSNN_FAMILY_SCALE: return build_scale(site);
    case MPSNN_FAMILY_REDUCTION: return build_reduction(site);
    case MPSNN_FAMILY_GRAM_MATRIX: return build_gram_matrix(site);
    case MPSNN_FAMILY_RESIZE: return build_crop(site);
    case MPSNN_FAMILY_GRID_SAMPLE: return build_grid_sample(site);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: return build_weighted_reduction(site);
    case MPSNN_FAMILY_CORRELATION: return build_correlation(site);
    case MPSNN_FAMILY_STATISTICS: return build_normalization_pass(site);
    }
    throw std::invalid_argument("the engine does not know the family of an operation");
}

Record record_of(const Op &op, const Model &model, size_t batch) {
    Record record;
    if (op.is_gradient || op.layer == MPSNN_NO_INDEX)
        return record;
    Parts parts;
    if (op.family == MPSNN_FAMILY_CONVOLUTION) {
        parts[MPSNN_PART_WEIGHT_GRADIENT] = op.weight_gradient;
        parts[MPSNN_PART_BIAS_GRADIENT] = op.bias_gradient;
        if (op.exports_state && !op.has_updates) { // these stay zeros
            const Layer &layer = model.layers[op.layer];
            parts[MPSNN_PART_WEIGHT_GRADIENT] = make_floats(layer.weights->float_count());
            parts[MPSNN_PART_BIAS_GRADIENT] = make_floats(layer.convolution.output_channels);
        }
        record.states = {parts};
        return record;
    }
    const size_t channels = model.layers[op.layer].weights->float_count(), count = op.state_count(batch);
    const bool is_batch = op.kind == MPSNN_NORMALIZATION_BATCH;
    record.means.resize(count * channels);
    record.variances.resize(count * channels);
    if (!op.exports_state && !op.has_updates)
        return record;
    for (size_t part = 0; part <= (is_batch ? MPSNN_PART_VARIANCE : MPSNN_PART_BIASES); part++)
        parts[part] = make_floats(channels);
    record.states.assign(count, parts);
    if (op.has_updates || !is_batch)
        for (Parts &state : record.states)
            for (size_t part : {MPSNN_PART_WEIGHT_GRADIENT, MPSNN_PART_BIAS_GRADIENT})
                state[part] = make_floats(channels);
    return record;
}

// Calls body(image, its values) for each image of a batch.
template <class Body>
void for_each_image(const Image *images, const Tensor &tensor, const Body &body) {
    for (size_t i = 0; i < tensor.batch; i++)
        images[i].memory->bytes(); // a temporary is allocated here, where a failure can be reported
    parallel_ranges(tensor.batch, tensor.per_image(), [&](size_t i, size_t end) {
        for (; i < end; i++)
            body(images[i], tensor.data + i * tensor.per_image());
    });
}

} // namespace

Program::Program(std::shared_ptr<Model> model, Plan plan, Room room)
    : model_(std::move(model)), plan_(std::move(plan)),
      arena_(room == Room::Own ? make_floats(plan_.arena_floats) : nullptr), places_(model_->images.size()) {
    for (const Op &op : model_->ops)
        records_.push_back(record_of(op, *model_, plan_.batch_size));
    for (const Step &step : plan_.steps)
        kernels_.push_back(build(site_of(step)));
    if (room == Room::Own)
        scratch_.allocate();
}

Site Program::site_of(const Step &step) {
    const Op &op = model_->ops[step.op];
    Site site{op, step, plan_.geometries[step.op], *model_, scratch_, {}, tensor(step.result), {}, nullptr};
    for (uint32_t image : step.sources)
        site.sources.push_back(tensor(image));
    if (step.addend != MPSNN_NO_INDEX)
        site.addend = tensor(step.addend).data;
    if (const uint32_t index = op.is_gradient ? op.forward : step.op; index != MPSNN_NO_INDEX) {
        const Op &forward = model_->ops[index];
        for (uint32_t i = 0; i < forward.source_count; i++)
            site.forward_sizes.push_back(plan_.shapes[forward.sources[i]].size);
        site.record = &records_[index];
    }
    return site;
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
    if (const Op &forward = model_->ops[op]; forward.family == MPSNN_FAMILY_DROPOUT)
        state.mask = make(elements(mask_size(forward.parameters.dropout, plan_.shapes[forward.result].size)));
    return state;
}

void Program::fill(const Export &exported, const Run &run) const {
    const auto &[op, index, state] = exported;
    for (size_t part = 0; part < state.parts.size(); part++)
        if (const auto &memory = state.parts[part])
            copy_rounded_in_parallel(states(op)[index][part]->floats(), memory->floats(),
                                     memory->float_count(), MPSNN_FORMAT_FLOAT32);
    if (state.mask)
        draw_mask(model_->ops[op].parameters.dropout, op, run.first_image + index, state.mask->floats(),
                  state.mask->float_count());
}

Tensor Program::tensor(uint32_t image) const {
    return {plan_.offsets[image] == Plan::nowhere ? Place() : Place(&places_[image]), plan_.batch_size,
            plan_.shapes[image].size, plan_.shapes[image].format};
}

float *Program::in_arena(uint32_t image) const {
    return plan_.offsets[image] == Plan::nowhere ? nullptr : arena_->floats() + plan_.offsets[image];
}

// Batches of float32 images are read and written where they lie.
void Program::load(const Run &run) const {
    const size_t batch = plan_.batch_size;
    for (uint32_t image = 0; image < places_.size(); image++)
        places_[image] = in_arena(image);
    for (size_t i = 0; i < model_->outputs.size(); i++)
        if (float *own = Image::as_floats(&run.outputs[i * batch], batch))
            places_[model_->outputs[i]] = own;
    for (size_t i = 0; i < model_->sources.size(); i++)
        if (const Tensor source = tensor(model_->sources[i]); !source.data)
            continue;
        else if (float *own = Image::as_floats(&run.sources[i * batch], batch))
            places_[model_->sources[i]] = own;
        else
            for_each_image(&run.sources[i * batch], source,
                           [](const Image &image, float *values) { image.load(values); });
}

void Program::compute(size_t first_step, size_t end_step, const Run &run) const {
    for (size_t step = first_step; step < end_step; step++)
        kernels_[step](run);
}

void Program::compute_at(const std::vector<float *> &places, const Run &run) {
    const auto loan = scratch_.borrow();
    std::copy(places.begin(), places.end(), places_.begin());
    compute(0, kernels_.size(), run);
}

void Program::store(const Run &run) const {
    for (size_t i = 0; i < model_->outputs.size(); i++)
        if (places_[model_->outputs[i]] == in_arena(model_->outputs[i]))
            for_each_image(&run.outputs[i * plan_.batch_size], tensor(model_->outputs[i]),
                           [](const Image &image, const float *values) { image.store(values); });
    for (const Export &exported : run.exports)
        fill(exported, run);
}

} // namespace engine::cpu
