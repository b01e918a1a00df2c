// Encodes a graph: finds or builds the program for the shapes, then adds a command for each step and update.
#include "api/graph.h"

#include "api/weight_updates.h"
#include "runtime/device.h"

namespace engine {
namespace {

// The cache always fits training, evaluation and a short last batch of each, and more if they are small.
constexpr size_t min_cached_programs = 4, max_cached_programs = 64, cache_bytes = size_t{256} << 20;

// Drops the least recently used programs, to make room for one more.
void evict(std::vector<std::shared_ptr<Program>> &programs) {
    size_t kept = 0;
    for (size_t bytes = 0; kept < std::min(programs.size(), max_cached_programs - 1); kept++)
        if (bytes += programs[kept]->held_bytes(); bytes > cache_bytes && kept >= min_cached_programs - 1)
            break;
    programs.resize(kept);
}

} // namespace

Graph::Graph(const mpsnn_graph_description &description) : ir_(std::make_shared<GraphIR>(description)) {
    for (const mpsnn_op *op = description.ops; op < description.ops + description.op_count; op++) {
        const bool inherits = !op->label && op->is_gradient && op->forward != MPSNN_NO_INDEX;
        const char *label = inherits ? description.ops[op->forward].label : op->label;
        nodes_.push_back(std::make_shared<Origin>(Origin{op->class_name, label ? label : ""}));
    }
    reload(description.layers);
}

void Graph::reload(const mpsnn_layer_weights *layers) {
    for (LayerWeights &layer : ir_->layers)
        layer.load(*layers++, MPSNN_UPDATES_WEIGHTS | MPSNN_UPDATES_STATISTICS);
}

std::shared_ptr<Program> Graph::program_for(const mpsnn_graph_encoding &encoding) {
    auto found = std::find_if(programs_.begin(), programs_.end(),
                              [&](const auto &program) { return program->plan().matches(encoding); });
    if (found == programs_.end()) {
        evict(programs_);
        const auto make = [&] {
            return device->make_program(ir_,
                                        Plan(*ir_, encoding.batch_size, encoding.shapes, encoding.geometries),
                                        Program::WorkspaceMode::Owned);
        };
        try {
            programs_.push_back(make());
        } catch (const std::bad_alloc &) { // the new program may fit once the cached ones are freed
            if (programs_.empty())
                throw;
            programs_.clear();
            programs_.push_back(make());
        }
        found = programs_.end() - 1;
    }
    std::rotate(programs_.begin(), found, found + 1);
    return programs_.front();
}

void Graph::bind_inputs(RunArgs &run, const mpsnn_graph_encoding &encoding) {
    const size_t batch = encoding.batch_size;
    run.each = encoding.has_whole_batches ? batch : 1;
    run.first_image = encoding.random_position;
    for (size_t i = 0; i < ir_->sources.size() * batch / run.each; i++)
        run.sources.push_back(as<Image>(encoding.sources[i]));
    for (size_t i = 0; i < ir_->state_count * batch / run.each; i++)
        run.labels.push_back(as<Labels>(encoding.states[i]));
    run.factors.resize(ir_->ops.size());
    for (size_t op = 0; op < ir_->ops.size(); op++) {
        run.factors[op] = encoding.inputs[op].factor;
        if (const mpsnn_transform *transforms = encoding.inputs[op].transforms)
            run.transforms[op].assign(transforms, transforms + batch);
    }
}

void Graph::make_outputs(RunArgs &run, const mpsnn_graph_encoding &encoding, PendingHandles &pending) const {
    void **handle = encoding.outputs;
    for (uint32_t image : ir_->outputs) {
        const bool is_result = image == ir_->first_result;
        const bool is_given = *handle;
        const bool temporary = is_result ? encoding.result_is_temporary : ir_->images[image].is_temporary;
        const size_t entries = encoding.batch_size / run.each;
        for (size_t i = 0; is_given && i < entries; i++)
            run.outputs.push_back(as<Image>(*handle++));
        if (is_given)
            continue;
        const auto add = [&](Image made) {
            pending.emplace_back(handle++, std::make_unique<Image>(made));
            run.outputs.push_back(std::move(made));
        };
        Image whole =
            Image::batch(encoding.shapes[image].size, encoding.batch_size, encoding.shapes[image].format,
                         temporary ? Memory::When::Deferred : Memory::When::Now);
        if (entries == 1)
            add(std::move(whole));
        else
            for (Image &made : whole.split(entries))
                add(std::move(made));
    }
}

void Graph::make_exports(RunArgs &run, const Program &program, const mpsnn_graph_encoding &encoding,
                         PendingHandles &pending) const {
    const auto when = encoding.states_are_temporary ? Memory::When::Deferred : Memory::When::Now;
    void **handles = encoding.output_states;
    for (uint32_t op = 0; op < ir_->ops.size(); op++) {
        if (!ir_->ops[op].exports_state)
            continue;
        for (size_t i = 0; i < state_count(ir_->ops[op], encoding.batch_size); i++) {
            run.exports.push_back({op, i, program.make_export(op, i, when)});
            pending.emplace_back(handles + i, std::make_unique<State>(run.exports.back().state));
        }
        handles += encoding.batch_size;
    }
}

Command Graph::transfer(const char *name, const std::vector<Image> &images, const RunArgs &run, size_t batch,
                        std::function<void()> work) const {
    size_t count = 0;
    for (const Image &image : images)
        count += run.each * elements(image.size);
    return {{name, {count ? batch : 0, count / batch}, origin_}, cost_of_copy(count), std::move(work)};
}

Command Graph::import_values(const mpsnn_weight_import &given) const {
    LayerWeights *layer = &ir_->layers[given.layer];
    const size_t count = layer->weights->float_count();
    const mpsnn_weight_buffers &values = given.values;
    return {{name_of_update(given.update_kind), {count}, origin_},
            cost_of_copy(count),
            [ir = ir_, layer, update_kind = given.update_kind,
             first = MatrixView::of_floats(values.weights, values.weights_offset),
             second = MatrixView::of_floats(values.biases, values.biases_offset)] {
                layer->update(update_kind, first.at(0), second.at(0));
            }};
}

void Graph::encode_update(CommandBuffer &command_buffer, Program &program, uint32_t index,
                          uint32_t update_kind, const mpsnn_graph_encoding &encoding) {
    const Op &op = ir_->ops[index];
    const std::vector<mpsnn_state_parts> &handles = program.lend_states(op.forward);
    mpsnn_weight_buffers result{};
    const size_t before = command_buffer.commands.size();
    encoding.update(encoding.context, index, update_kind, handles.data(), handles.size(), &result);
    for (size_t i = before; i < command_buffer.commands.size(); i++)
        if (ProfileTag &tag = command_buffer.commands[i].tag; !tag.origin)
            tag.origin = nodes_[index];
    if (result.weights)
        command_buffer.commands.push_back(update_command(command_buffer, before, index, update_kind, result));
}

Command Graph::update_command(CommandBuffer &command_buffer, size_t first_of_callback, uint32_t index,
                              uint32_t update_kind, const mpsnn_weight_buffers &result) const {
    const auto layers = ir_->updated_layers(index);
    // Returns the values to copy into the layers, or an empty view if the optimizer will make the copies.
    const auto left_to_copy = [&](void *buffer, uint64_t offset,
                                  std::shared_ptr<Memory> LayerWeights::*part) {
        const size_t floats = layers[0]->*part ? (layers[0]->*part)->float_count() : 0;
        const MatrixView values = MatrixView::of_floats(floats ? buffer : nullptr, offset, floats);
        OptimizerWork::Copies copies;
        for (size_t i = 0; values && i < layers.size() && layers[i] && layers[i]->*part; i++)
            copies[i] = {layers[i]->*part, part == &LayerWeights::weights ? layers[i]->rounding()
                                                                          : uint32_t{MPSNN_FORMAT_FLOAT32}};
        return values && copy_in_optimizer(command_buffer.commands, first_of_callback, values, copies)
                   ? MatrixView{}
                   : values;
    };
    const bool is_weights = update_kind == MPSNN_UPDATES_WEIGHTS;
    const MatrixView first = left_to_copy(result.weights, result.weights_offset,
                                          is_weights ? &LayerWeights::weights : &LayerWeights::mean);
    const MatrixView second = left_to_copy(result.biases, result.biases_offset,
                                           is_weights ? &LayerWeights::biases : &LayerWeights::variance);
    const size_t count = layers[0]->weights->float_count();
    Command command{
        {name_of_update(update_kind), {count}, nodes_[index]}, cost_of_copy(first ? count : 0), {}};
    const auto update = [ir = ir_.get(), index, update_kind](const float *weights = nullptr,
                                                             const float *biases = nullptr) {
        for (LayerWeights *layer : ir->updated_layers(index))
            if (layer)
                layer->update(update_kind, weights, biases);
    };
    if (first || second)
        command.run = [update, first, second] { update(first.at(0), second.at(0)); };
    else
        command.run = update;
    return command;
}

// The commands hold plain pointers, which fit in a std::function without an allocation. The last owns `run`.
void Graph::encode_steps(CommandBuffer &command_buffer, std::shared_ptr<Run> run,
                         const mpsnn_graph_encoding &encoding) {
    Program &program = *run->program;
    const Plan &plan = program.plan();
    const size_t batch = plan.batch_size;
    Run *const own = run.get();
    std::vector<Command> &commands = command_buffer.commands;
    for (size_t i = 0; i < encoding.import_count; i++)
        commands.push_back(import_values(encoding.imports[i]));
    commands.push_back(
        transfer("load images", run->sources, *run, batch, [own] { own->program->load(*own); }));
    for (size_t i = 0; i < plan.steps.size(); i++) {
        const Step &step = plan.steps[i];
        const mpsnn_size &size = plan.shapes[step.result].size;
        const auto &node = nodes_[step.op];
        commands.emplace_back(
            ProfileTag{node->class_name.c_str(), {batch, size.height, size.width, size.channels}, node},
            program.cost(i), [own, i] { own->program->compute(i, *own); });
        for (uint32_t update_kind : {MPSNN_UPDATES_WEIGHTS, MPSNN_UPDATES_STATISTICS})
            if (ir_->ops[step.op].updates & update_kind)
                encode_update(command_buffer, program, step.op, update_kind, encoding);
    }
    commands.push_back(
        transfer("store images", own->outputs, *own, batch, [run] { run->program->store(*run); }));
}

void Graph::encode(CommandBuffer &command_buffer, const mpsnn_graph_encoding &encoding) {
    const auto run = std::make_shared<Run>();
    PendingHandles pending;
    bind_inputs(*run, encoding);
    make_outputs(*run, encoding, pending);
    // An sRGB texture rounds only after its transfer function, so the plan must leave those values unrounded.
    mpsnn_graph_encoding planned = encoding;
    std::vector<mpsnn_image_shape> shapes;
    for (size_t i = 0; i < run->outputs.size(); i++)
        if (run->outputs[i].color.is_srgb) {
            if (shapes.empty())
                shapes.assign(encoding.shapes, encoding.shapes + ir_->images.size());
            shapes[ir_->outputs[i * run->each / encoding.batch_size]].format = MPSNN_FORMAT_FLOAT32;
            planned.shapes = shapes.data();
        }
    run->program = program_for(planned);
    make_exports(*run, *run->program, encoding, pending);

    std::vector<Command> &commands = command_buffer.commands;
    const size_t first = commands.size();
    try {
        if (first == 0)
            commands.reserve(last_command_count_);
        encode_steps(command_buffer, run, encoding);
    } catch (...) {
        commands.erase(commands.begin() + static_cast<ptrdiff_t>(first), commands.end());
        throw;
    }
    last_command_count_ = commands.size() - first;
    for (auto &[handle, object] : pending)
        *handle = to_handle(std::move(object));
}

} // namespace engine
