#include "graph.h"

#include "cpu/kernels.h"

namespace engine {
namespace {

// Enough for training, evaluation and a last short batch of each. Every program holds an arena.
constexpr size_t kept_programs = 4;

uint32_t rounding_of(const Layer &layer) {
    return layer.keeps_float32 ? MPSNN_FORMAT_FLOAT32 : MPSNN_FORMAT_FLOAT16;
}

// Biases are never rounded (graph question 6).
void set_biases(Layer &layer, const float *biases) {
    if (biases && layer.biases)
        cpu::copy_rounded(biases, layer.biases->floats(), layer.convolution.output_channels,
                          MPSNN_FORMAT_FLOAT32);
}

std::unique_ptr<Object> buffer_over(const std::shared_ptr<Memory> &memory) {
    return memory ? std::make_unique<Buffer>(memory) : nullptr;
}

} // namespace

Graph::Graph(const mpsnn_graph_description &description) : model_(std::make_shared<Model>(description)) {
    reload(description.layers);
}

void Graph::reload(const mpsnn_layer *layers) {
    for (Layer &layer : model_->layers) {
        cpu::copy_rounded(layers->weights, layer.weights->floats(), layer.weight_count, rounding_of(layer));
        set_biases(layer, layers++->biases);
        layer.version++;
    }
}

std::shared_ptr<cpu::Program> Graph::program_for(const mpsnn_graph_encoding &encoding) {
    auto found = std::find_if(programs_.begin(), programs_.end(),
                              [&](const auto &program) { return program->plan().suits(encoding); });
    if (found == programs_.end()) {
        if (programs_.size() == kept_programs)
            programs_.pop_back();
        programs_.push_back(std::make_shared<cpu::Program>(model_, Plan(*model_, encoding)));
        found = programs_.end() - 1;
    }
    std::rotate(programs_.begin(), found, found + 1);
    return programs_.front();
}

void Graph::encode_update(Commands &commands, uint32_t index, const mpsnn_graph_encoding &encoding) {
    const Op &op = model_->ops[index];
    const uint32_t own = op.layer, forward = model_->ops[op.forward].layer;
    // The hook sees the weights in use themselves, which saves a copy in every step.
    const Layer &in_use = model_->layers[forward];
    std::unique_ptr<Object> buffers[] = {buffer_over(op.weight_gradient), buffer_over(op.bias_gradient),
                                         buffer_over(in_use.weights), buffer_over(in_use.biases)};
    const mpsnn_layer_buffers gradient{buffers[0].release(), buffers[1].release(), 0, 0};
    const mpsnn_layer_buffers source{buffers[2].release(), buffers[3].release(), 0, 0};
    mpsnn_layer_buffers result{};
    encoding.update(encoding.context, index, &gradient, &source, &result);
    if (!result.weights)
        return;
    commands.work.emplace_back([model = model_, own, forward, result,
                                weights = as<Buffer>(result.weights).memory,
                                biases = result.biases ? as<Buffer>(result.biases).memory : nullptr] {
        const auto take = [&](Layer &layer) {
            const float *from = weights->floats(result.weights_offset);
            cpu::copy_rounded_in_parallel(from, layer.weights->floats(), layer.weight_count,
                                          rounding_of(layer));
            set_biases(layer, biases ? biases->floats(result.biases_offset) : nullptr);
            layer.version++;
        };
        if (own != forward)
            take(model->layers[own]);
        take(model->layers[forward]);
    });
}

void Graph::encode(Commands &commands, const mpsnn_graph_encoding &encoding) {
    const auto program = program_for(encoding);
    const size_t batch = encoding.batch_size;
    const auto run = std::make_shared<cpu::Run>();
    run->first_image = images_encoded_;
    images_encoded_ += batch;
    for (size_t i = 0; i < model_->sources.size() * batch; i++)
        run->sources.push_back(as<Image>(encoding.sources[i]));
    for (size_t i = 0; i < model_->state_count * batch; i++)
        run->labels.push_back(as<Labels>(encoding.states[i]));
    std::vector<std::unique_ptr<Object>> outputs;
    for (uint32_t image : model_->outputs) {
        const bool temporary =
            image == model_->first_result ? encoding.result_is_temporary : model_->images[image].is_temporary;
        for (size_t i = 0; i < batch; i++) {
            run->outputs.emplace_back(encoding.shapes[image].size, 1, encoding.shapes[image].format,
                                      temporary ? Memory::When::Deferred : Memory::When::Now);
            outputs.push_back(std::make_unique<Image>(run->outputs.back()));
        }
    }

    commands.work.emplace_back([program, run] { program->load(*run); });
    const std::vector<Step> &steps = program->plan().steps;
    for (size_t first = 0, end = 1; end <= steps.size(); end++) {
        const uint32_t op = steps[end - 1].op;
        if (!model_->ops[op].updates && end < steps.size())
            continue;
        commands.work.emplace_back([program, run, first, end] { program->compute(first, end, *run); });
        first = end;
        if (model_->ops[op].updates)
            encode_update(commands, op, encoding);
    }
    commands.work.emplace_back([program, run] { program->store(*run); });
    for (size_t i = 0; i < outputs.size(); i++)
        encoding.outputs[i] = hand_over(std::move(outputs[i]));
}

} // namespace engine
