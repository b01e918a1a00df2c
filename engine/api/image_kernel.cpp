#include "api/image_kernel.h"

#include "api/import_work.h"
#include "api/kernel_states.h"
#include "api/staging.h"
#include "plan/costs.h"
#include "runtime/device.h"

#include <utility>

namespace engine {
namespace {

// As for a graph. A convolution's may each hold a packed copy of its weights.
constexpr size_t kept_programs = 4;

HeldBatch batch_of(void *const *images, size_t count, size_t first, size_t each) {
    HeldBatch batch{{}, first, each};
    batch.images.reserve(count);
    for (size_t i = 0; i < count; i++)
        batch.images.push_back(as<Image>(images[i]));
    return batch;
}

} // namespace

ImageKernel::ImageKernel(const mpsnn_op &op, const mpsnn_layer_weights *layer) {
    take_name(op);
    if (!layer)
        return;
    form_ = Layer(*layer);
    form_.has_signs = keeps_signs(op);
    form_.load(*layer, MPSNN_UPDATES_WEIGHTS | MPSNN_UPDATES_STATISTICS);
    live_ = std::make_shared<Layer>(form_);
}

void ImageKernel::take_name(const mpsnn_op &op) {
    const char *label = op.label ? op.label : "";
    if (!origin_ || origin_->label != label)
        origin_ = std::make_shared<Origin>(Origin{op.class_name ? op.class_name : "MPSCNNKernel", label});
}

const ImageKernel::Prepared &ImageKernel::prepare(const Lowering &lowering,
                                                  const mpsnn_kernel_encoding &encoding) {
    // Weights that change with every step are not worth packing ahead. That changes the order of sums, so it
    // goes by the call and not by the kernel's past, or a resumed run would differ from an unbroken one.
    const bool trains = live_ && (lowering.op.is_gradient || encoding.destination_states);
    std::string key = lowering.key() + (trains ? 't' : 'i');
    auto found =
        std::find_if(prepared_.begin(), prepared_.end(), [&](const Prepared &p) { return p.key == key; });
    if (found == prepared_.end()) {
        if (prepared_.size() == kept_programs)
            prepared_.pop_back();
        // Statistics are kept in the plan by a result that they never write.
        const auto model =
            std::make_shared<Model>(lowering.op, form(), lowering.writes_result || !lowering.op.updates);
        if (live_) {
            model->layers[0].epsilon = lowering.op.attributes.epsilon;
            model->layers[0].is_trained = trains;
        }
        const std::vector<mpsnn_image_shape> shapes = lowering.shapes();
        const auto program = device->make_program(
            model, Plan(*model, static_cast<uint32_t>(lowering.batch), shapes.data(), &lowering.geometry),
            Program::Room::Borrowed);
        prepared_.push_back(
            {std::move(key), model, program, cost_of(*model, program->plan(), program->plan().steps[0])});
        found = prepared_.end() - 1;
    }
    std::rotate(prepared_.begin(), found, found + 1);
    return prepared_.front();
}

void ImageKernel::encode(Commands &commands, const mpsnn_kernel_encoding &encoding) {
    const mpsnn_kernel_invocation &use = *encoding.invocation;
    Lowering lowering(encoding, form());
    if (use.op.family == MPSNN_FAMILY_CONVOLUTION && !lowering.writes_result && !lowering.op.updates)
        return;
    take_name(use.op);
    const Prepared &prepared = prepare(lowering, encoding);

    Run run;
    run.factors = {lowering.factor};
    run.first_image = encoding.random_position;
    run.continues = encoding.continues;
    take_states(run, encoding, lowering.op, lowering.result.size, form());
    const size_t count = encoding.batch_size;
    std::vector<HeldBatch> sources(lowering.sources.size());
    for (size_t i = 0; i < sources.size(); i++)
        if (lowering.sources[i].is_read)
            sources[i] = batch_of(encoding.sources + i * count, count, use.source_regions[i].first_image,
                                  lowering.batch / count);
    HeldBatch destinations =
        batch_of(encoding.destinations, lowering.writes_result ? count : 0, use.clip.image, encoding.images);

    const mpsnn_size &size = use.clip.size;
    commands.work.push_back({{origin_->class_name.c_str(),
                              {count * encoding.images, size.height, size.width, size.channels},
                              origin_},
                             prepared.cost,
                             [model = prepared.model, program = prepared.program, live = live_,
                              lowering = std::move(lowering), sources = std::move(sources),
                              destinations = std::move(destinations), clip = use.clip, run = std::move(run)] {
                                 if (live)
                                     model->layers[0].version = live->version;
                                 run_kernel(*program, lowering, sources, destinations, clip, run);
                             }});
}

void ImageKernel::make_states(const mpsnn_kernel_encoding &encoding, Memory::When when, void **states) const {
    std::vector<std::unique_ptr<Object>> made;
    for (State &state : engine::make_states(encoding, form(), when))
        made.push_back(std::make_unique<State>(std::move(state)));
    for (auto &state : made)
        *states++ = hand_over(std::move(state));
}

// Whether an image can be used in place shows only when the work runs, so this counts a copy of each.
size_t ImageKernel::storage_bytes(const mpsnn_kernel_encoding &encoding) {
    const Lowering lowering(encoding, form());
    size_t floats = prepare(lowering, encoding).program->borrowed_floats();
    for (const mpsnn_image_shape &shape : lowering.shapes())
        floats += lowering.batch * elements(shape.size);
    return floats * sizeof(float);
}

void ImageKernel::reload(uint32_t what, const mpsnn_layer_weights &given) {
    if (!form_.mean) // another kernel may share the old block
        form_.weights->become(borrow_floats(form_.weights->float_count()));
    live_->load(given, what);
}

void ImageKernel::import_values(Commands &commands, uint32_t what, const mpsnn_weight_buffers &values) {
    ImportWork work(live_, what, values, commands.work);
    const Cost cost = work.cost();
    commands.work.push_back(
        {{name_of_update(what), {form_.weights->float_count()}, origin_}, cost, std::move(work)});
}

mpsnn_state_parts ImageKernel::export_values(Commands &commands) const {
    const size_t count = form_.weights->float_count();
    Parts parts;
    parts[MPSNN_PART_WEIGHTS] = make_floats(count);
    parts[MPSNN_PART_BIASES] = form_.biases ? make_floats(form_.biases->float_count()) : nullptr;
    commands.work.push_back(
        {{"export weights", {count}, origin_}, cost_of_copy(count), [live = live_, parts] {
             for (const auto &[from, part] :
                  {std::pair(live->weights, MPSNN_PART_WEIGHTS), {live->biases, MPSNN_PART_BIASES}})
                 if (from)
                     Device::current().copy_rounded(from->floats(), parts[part]->floats(),
                                                    from->float_count(), MPSNN_FORMAT_FLOAT32);
         }});
    return hand_over(std::vector{parts})[0];
}

} // namespace engine
