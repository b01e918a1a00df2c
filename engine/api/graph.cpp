#include "api/graph.h"

#include "plan/costs.h"
#include "runtime/device.h"

namespace engine {
namespace {

// Enough for training, evaluation and a last short batch of each. Every program holds an arena.
constexpr size_t kept_programs = 4;

} // namespace

Graph::Graph(const mpsnn_graph_description &description) : model_(std::make_shared<Model>(description)) {
    for (const mpsnn_op *op = description.ops; op < description.ops + description.op_count; op++) {
        const bool inherits = !op->label && op->is_gradient && op->forward != MPSNN_NO_INDEX;
        const char *label = inherits ? description.ops[op->forward].label : op->label;
        nodes_.push_back(std::make_shared<Origin>(Origin{op->class_name, label ? label : ""}));
    }
    reload(description.layers);
}

void Graph::reload(const mpsnn_layer_weights *layers) {
    for (Layer &layer : model_->layers)
        layer.load(*layers++, MPSNN_UPDATES_WEIGHTS | MPSNN_UPDATES_STATISTICS);
}

std::shared_ptr<Program> Graph::program_for(const mpsnn_graph_encoding &encoding) {
    auto found = std::find_if(programs_.begin(), programs_.end(),
                              [&](const auto &program) { return program->plan().suits(encoding); });
    if (found == programs_.end()) {
        if (programs_.size() == kept_programs)
            programs_.pop_back();
        const auto make = [&] {
            return device->make_program(
                model_, Plan(*model_, encoding.batch_size, encoding.shapes, encoding.geometries),
                Program::Room::Own);
        };
        try {
            programs_.push_back(make());
        } catch (const std::bad_alloc &) { // it may fit without the plans of other shapes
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

void Graph::take_inputs(Run &run, const mpsnn_graph_encoding &encoding) {
    const size_t batch = encoding.batch_size;
    run.first_image = encoding.random_position;
    for (size_t i = 0; i < model_->sources.size() * batch; i++)
        run.sources.push_back(as<Image>(encoding.sources[i]));
    for (size_t i = 0; i < model_->state_count * batch; i++)
        run.labels.push_back(as<Labels>(encoding.states[i]));
    run.factors.resize(model_->ops.size());
    run.transforms.resize(model_->ops.size());
    for (size_t op = 0; op < model_->ops.size(); op++) {
        run.factors[op] = encoding.inputs[op].factor;
        if (const mpsnn_transform *transforms = encoding.inputs[op].transforms)
            run.transforms[op].assign(transforms, transforms + batch);
    }
}

void Graph::make_outputs(Run &run, const mpsnn_graph_encoding &encoding, Deliveries &deliveries) const {
    void **place = encoding.outputs;
    for (uint32_t image : model_->outputs) {
        const bool is_result = image == model_->first_result;
        const bool is_given = is_result ? encoding.result_has_allocator : model_->images[image].has_allocator;
        const bool temporary = is_result ? encoding.result_is_temporary : model_->images[image].is_temporary;
        for (size_t i = 0; is_given && i < encoding.batch_size; i++)
            run.outputs.push_back(as<Image>(*place++));
        if (is_given)
            continue;
        for (Image &made :
             Image::batch(encoding.shapes[image].size, encoding.batch_size, encoding.shapes[image].format,
                          temporary ? Memory::When::Deferred : Memory::When::Now)) {
            deliveries.emplace_back(place++, std::make_unique<Image>(made));
            run.outputs.push_back(std::move(made));
        }
    }
}

void Graph::make_exports(Run &run, const Program &program, const mpsnn_graph_encoding &encoding,
                         Deliveries &deliveries) const {
    const auto when = encoding.states_are_temporary ? Memory::When::Deferred : Memory::When::Now;
    void **places = encoding.output_states;
    for (uint32_t op = 0; op < model_->ops.size(); op++) {
        if (!model_->ops[op].exports_state)
            continue;
        for (size_t i = 0; i < model_->ops[op].state_count(encoding.batch_size); i++) {
            run.exports.push_back({op, i, program.make_export(op, i, when)});
            deliveries.emplace_back(places + i, std::make_unique<State>(run.exports.back().state));
        }
        places += encoding.batch_size;
    }
}

Piece Graph::transfer(const char *name, const std::vector<Image> &images, size_t batch,
                      std::function<void()> run) const {
    size_t count = 0;
    for (const Image &image : images)
        count += elements(image.size);
    return {{name, {count ? batch : 0, count / batch}, origin_}, cost_of_copy(count), std::move(run)};
}

Piece Graph::import_values(const mpsnn_weight_import &given) const {
    Layer *layer = &model_->layers[given.layer];
    const size_t count = layer->weights->float_count();
    const mpsnn_weight_buffers &values = given.values;
    return {{name_of_update(given.update_kind), {count}, origin_},
            cost_of_copy(count),
            [model = model_, layer, update_kind = given.update_kind,
             first = Rows::of(mpsnn_rows{values.weights, values.weights_offset, 1, 0, 0}),
             second = Rows::of(mpsnn_rows{values.biases, values.biases_offset, 1, 0, 0})] {
                layer->update(update_kind, first.at(0), second.at(0));
            }};
}

void Graph::encode_update(Commands &commands, const Program &program, uint32_t index, uint32_t update_kind,
                          const mpsnn_graph_encoding &encoding) {
    const Op &op = model_->ops[index];
    const uint32_t forward = model_->ops[op.forward].layer;
    std::vector<Parts> states = program.states(op.forward);
    if (op.family == MPSNN_FAMILY_CONVOLUTION) {
        // The hook sees the weights in use themselves, which saves a copy in every step.
        states[0][MPSNN_PART_WEIGHTS] = model_->layers[forward].weights;
        states[0][MPSNN_PART_BIASES] = model_->layers[forward].biases;
    }
    const std::vector<mpsnn_state_parts> shown = hand_over(states, true);
    mpsnn_weight_buffers result{};
    const size_t before = commands.work.size();
    encoding.update(encoding.context, index, update_kind, shown.data(), shown.size(), &result);
    for (size_t i = before; i < commands.work.size(); i++)
        if (Title &title = commands.work[i].title; !title.origin)
            title.origin = nodes_[index];
    if (result.weights)
        commands.work.push_back(take_update(commands, before, index, update_kind, result));
}

Piece Graph::take_update(Commands &commands, size_t first_of_hook, uint32_t index, uint32_t update_kind,
                         const mpsnn_weight_buffers &result) const {
    const Op &op = model_->ops[index];
    std::vector<Layer *> layers{&model_->layers[op.layer]};
    if (const uint32_t forward = model_->ops[op.forward].layer; forward != op.layer)
        layers.push_back(&model_->layers[forward]);
    // The values, unless the optimizer that writes them can make the copies itself.
    const auto left_to_copy = [&](void *buffer, uint64_t offset, std::shared_ptr<Memory> Layer::*part) {
        const size_t floats = layers[0]->*part ? (layers[0]->*part)->float_count() : 0;
        const Rows values =
            Rows::of(mpsnn_rows{floats ? buffer : nullptr, offset, 1, floats, floats * sizeof(float)});
        std::vector<OptimizerWork::Copy> copies;
        for (const Layer *layer : layers)
            if (layer->*part)
                copies.push_back({layer->*part, part == &Layer::weights ? layer->rounding()
                                                                        : uint32_t{MPSNN_FORMAT_FLOAT32}});
        return values && copy_in_optimizer(commands.work, first_of_hook, values, copies) ? Rows{} : values;
    };
    const bool is_weights = update_kind == MPSNN_UPDATES_WEIGHTS;
    const Rows first =
        left_to_copy(result.weights, result.weights_offset, is_weights ? &Layer::weights : &Layer::mean);
    const Rows second =
        left_to_copy(result.biases, result.biases_offset, is_weights ? &Layer::biases : &Layer::variance);
    const size_t count = layers[0]->weights->float_count();
    return {{name_of_update(update_kind), {count}, nodes_[index]},
            cost_of_copy(first ? count : 0),
            [model = model_, layers = std::move(layers), update_kind, first, second] {
                for (Layer *layer : layers)
                    layer->update(update_kind, first.at(0), second.at(0));
            }};
}

void Graph::encode(Commands &commands, const mpsnn_graph_encoding &encoding) {
    const auto program = program_for(encoding);
    const auto run = std::make_shared<Run>();
    Deliveries deliveries;
    take_inputs(*run, encoding);
    make_outputs(*run, encoding, deliveries);
    make_exports(*run, *program, encoding, deliveries);

    const Plan &plan = program->plan();
    const size_t batch = plan.batch_size;
    for (size_t i = 0; i < encoding.import_count; i++)
        commands.work.push_back(import_values(encoding.imports[i]));
    commands.work.push_back(
        transfer("load images", run->sources, batch, [program, run] { program->load(*run); }));
    for (size_t i = 0; i < plan.steps.size(); i++) {
        const Step &step = plan.steps[i];
        const mpsnn_size &size = plan.shapes[step.result].size;
        const auto &node = nodes_[step.op];
        commands.work.push_back(
            {{node->class_name.c_str(), {batch, size.height, size.width, size.channels}, node},
             cost_of(*model_, plan, step),
             [program, run, i] { program->compute(i, *run); }});
        for (uint32_t update_kind : {MPSNN_UPDATES_WEIGHTS, MPSNN_UPDATES_STATISTICS})
            if (model_->ops[step.op].updates & update_kind)
                encode_update(commands, *program, step.op, update_kind, encoding);
    }
    commands.work.push_back(
        transfer("store images", run->outputs, batch, [program, run] { program->store(*run); }));
    for (auto &[place, object] : deliveries)
        *place = hand_over(std::move(object));
}

} // namespace engine
