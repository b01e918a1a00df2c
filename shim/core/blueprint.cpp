#include "blueprint.h"

#include "image.h"

#include <algorithm>
#include <unordered_map>

namespace core {

// Visits nodes depth first from the results, left to right (graph question 28), without recursion.
class Blueprint::Walk {
public:
    explicit Walk(Blueprint &blueprint) : b_(blueprint) {}

    uint32_t visit(const Ref<ImageNode> &result) {
        std::vector<std::pair<FilterNode *, size_t>> stack; // a node, and how many of its inputs are done
        const auto enter = [&](FilterNode *node) {
            if (!op_of_.count(node))
                stack.emplace_back(node, 0);
        };
        for (enter(result->producer); !stack.empty();) {
            FilterNode &node = *stack.back().first;
            const size_t next = stack.back().second++;
            if (next < node.sources.size() && node.sources[next]->producer)
                enter(node.sources[next]->producer);
            else if (next < node.sources.size())
                add_source(node.sources[next]);
            else if (next == node.sources.size() && node.forward)
                enter(node.forward.get());
            else {
                add_op(node);
                stack.pop_back();
            }
        }
        return image_of_.at(result.get());
    }

    std::vector<Ref<ImageNode>> image_nodes;

private:
    template <class T>
    static uint32_t append(std::vector<T> &list, T item) {
        list.push_back(std::move(item));
        return static_cast<uint32_t>(list.size() - 1);
    }

    uint32_t add_image(const Ref<ImageNode> &node) {
        image_nodes.push_back(node);
        return image_of_[node.get()] = append(b_.images, node->settings);
    }

    void add_source(const Ref<ImageNode> &node) {
        if (image_of_.count(node.get()))
            return;
        b_.sources.push_back(add_image(node));
        b_.source_nodes.push_back(node);
    }

    // An update takes effect at once, so a second gradient node of the layer would see the wrong weights.
    void claim_weights(const mpsnn_op &gradient, const std::string &title) {
        const auto [earlier, is_first] = is_updated_.emplace(gradient.forward, gradient.updates);
        if (!is_first && (earlier->second || gradient.updates))
            fail(MPSNN_ERROR_UNSUPPORTED, "a trained layer has a second ", title,
                 "; give each backward pass a graph of its own");
    }

    void add_op(FilterNode &node) {
        const auto index = static_cast<uint32_t>(b_.ops.size());
        const NodeSettings &s = node.settings;
        Op op{{}, s, {}, node.title(), node.label};
        for (const auto &source : node.sources)
            op.sources.push_back(image_of_.at(source.get()));
        mpsnn_op &flat = op.flat;
        flat.family = s.family->id;
        flat.kind = s.kind;
        flat.class_name = node.class_name;
        flat.parameters = s.parameters;
        flat.result = add_image(node.result_image());
        flat.forward = flat.layer = flat.labels = MPSNN_NO_INDEX;
        flat.accumulator_precision = s.accumulator_precision;
        flat.padding = s.padding;
        if (node.forward) {
            const NodeSettings &other = node.forward->settings;
            flat.forward = op_of_.at(node.forward.get());
            flat.is_derived = node.sources[1] == node.forward->image_for_gradient() &&
                              s.weights == other.weights && s.family->agree(s.parameters, other.parameters);
            flat.updates = s.weights && s.weights->callbacks.update &&
                           s.training_style == MPSNN_TRAINING_STYLE_UPDATE_DEVICE_GPU;
            if (s.weights)
                claim_weights(flat, op.title);
            if (flat.is_derived)
                flat.parameters = other.parameters;
            else if (flat.family == MPSNN_FAMILY_DROPOUT)
                flat.parameters.dropout.seed = other.parameters.dropout.seed;
            if (s.weights == other.weights)
                flat.layer = b_.ops[flat.forward].flat.layer;
        }
        // Nodes that share a data source do not share weights (graph question 27).
        if (s.weights && flat.layer == MPSNN_NO_INDEX)
            flat.layer = append(b_.layer_ops_, index);
        if (node.is_loss()) {
            flat.labels = append(b_.losses, index);
            b_.state_nodes.push_back(node.state_node());
        }
        op_of_[&node] = append(b_.ops, std::move(op));
    }

    Blueprint &b_;
    std::unordered_map<uint32_t, bool> is_updated_; // by forward operation
    std::unordered_map<const FilterNode *, uint32_t> op_of_;
    std::unordered_map<const ImageNode *, uint32_t> image_of_;
};

Blueprint::Blueprint(const std::vector<Ref<ImageNode>> &result_nodes, std::vector<uint8_t> needed)
    : results_needed(std::move(needed)) {
    require(!result_nodes.empty(), "result_images is empty; a graph needs at least one");
    Walk walk(*this);
    for (const auto &node : result_nodes) {
        require(node->producer, "result image ", results.size(),
                " is an input; it must be a filter node's result_image");
        results.push_back(walk.visit(node));
    }
    result_node = result_nodes[0];
    std::vector<bool> is_result(images.size());
    for (size_t i = 0; i < results.size(); i++) {
        require(!is_result[results[i]], "result image ", i, " repeats an earlier one; list each once");
        is_result[results[i]] = true;
    }

    // Exports come consumer first, and further results after them (graph question 28).
    if (results_needed[0])
        outputs.push_back(results[0]);
    const auto give_back = [&](uint32_t image) {
        const auto &node = walk.image_nodes[image];
        const bool is_source = !node->producer, is_first = image == results[0] && results_needed[0];
        const auto source =
            is_source ? std::find(sources.begin(), sources.end(), image) - sources.begin() : 0;
        intermediates.push_back({node, is_source,
                                 static_cast<uint32_t>(is_source  ? source
                                                       : is_first ? 0
                                                                  : outputs.size())});
        if (!is_source && !is_first)
            outputs.push_back(image);
        images[image].is_exported = !is_source && !is_first;
    };
    for (auto image = static_cast<uint32_t>(images.size()); image-- > 0;)
        if (images[image].is_exported)
            give_back(image);
    for (size_t i = 1; i < results.size(); i++)
        if (results_needed[i] && !images[results[i]].is_exported)
            give_back(results[i]);
    // A back end returns whatever is exported, so it must count as needed there.
    for (size_t i = 0; i < results.size(); i++)
        results_needed[i] = results_needed[i] || images[results[i]].is_exported;
    images[results[0]].is_exported = false;
    keep_losses();
}

// A graph may drop whatever no output and no update depends on, but a caller still wants the value of a loss.
void Blueprint::keep_losses() {
    std::vector<bool> is_read(images.size());
    for (uint32_t image : outputs)
        is_read[image] = true;
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
        const uint32_t image = op->flat.result;
        if (op->flat.family == MPSNN_FAMILY_LOSS && !is_read[image]) {
            const auto place =
                static_cast<size_t>(std::find(results.begin(), results.end(), image) - results.begin());
            if (place == results.size())
                results.push_back(image);
            results_needed.resize(results.size());
            results_needed[place] = is_read[image] = true;
            images[image].is_exported = place > 0;
            outputs.push_back(image);
        }
        if (is_read[image] || op->flat.updates)
            for (uint32_t source : op->sources)
                is_read[source] = true;
    }
}

void Blueprint::require_form(const Op &op, const LayerForm &form) const {
    const mpsnn_convolution &c = form.convolution;
    const mpsnn_window &w = c.window;
    require(op.flat.kind != MPSNN_CONVOLUTION_FULLY_CONNECTED ||
                w.stride_x * w.stride_y * w.dilation_x * w.dilation_y * c.groups == 1,
            "its descriptor is ", form.describe(), "; stride, dilation and groups must be 1");
    require(!form.keeps_float32 || op.flat.accumulator_precision == MPSNN_ACCUMULATOR_FLOAT,
            "accumulator_precision is HALF; with FLOAT32 kernel weights it must be FLOAT");
    if (op.flat.forward == MPSNN_NO_INDEX)
        return;
    const LayerForm &forward = forms[ops[op.flat.forward].flat.layer];
    require(form == forward, "its weights are ", form.describe(), "; they must be like the forward node's, ",
            forward.describe());
    require(c.neuron.type == MPSNN_NEURON_NONE, "its descriptor has the fused neuron ", c.neuron.type,
            ", which has no gradient; use a neuron node after the convolution instead");
}

Blueprint::Layers Blueprint::load_layers() {
    const bool is_first = forms.empty();
    Layers layers;
    for (uint32_t index : layer_ops_) {
        const Subject subject(ops[index].title.c_str());
        const LayerForm &form = layers.emplace_back(ops[index].settings.weights->load())->form;
        if (is_first)
            forms.push_back(form);
        const LayerForm &known = forms[layers.size() - 1];
        require(form == known, "its data source now gives ", form.describe(), "; a reload must keep ",
                known.describe());
    }
    for (Op &op : ops)
        if (is_first && op.flat.layer != MPSNN_NO_INDEX) {
            // A node without a label takes that of its data source.
            if (!op.label && (op.label = op.settings.weights->label))
                op.title = title_of(op.title, op.label);
            const Subject subject(op.title.c_str());
            require_form(op, forms[op.flat.layer]);
        }
    return layers;
}

mpsnn_graph_description Blueprint::description(const std::vector<mpsnn_layer> &layers,
                                               std::vector<mpsnn_op> &flat_ops) const {
    const auto count = [](const auto &list) { return static_cast<uint32_t>(list.size()); };
    for (const Op &op : ops) {
        mpsnn_op &flat = flat_ops.emplace_back(op.flat);
        flat.sources = op.sources.data();
        flat.source_count = count(op.sources);
        flat.label = op.label ? op.label->c_str() : nullptr;
    }
    return {flat_ops.data(),       images.data(),  layers.data(),  sources.data(), results.data(),
            results_needed.data(), outputs.data(), count(ops),     count(images),  count(layers),
            count(sources),        count(results), count(outputs), count(losses)};
}

Blueprint::Shapes Blueprint::infer(const std::vector<mpsnn_image_shape> &source_shapes,
                                   uint32_t format) const {
    Shapes shapes{std::vector<mpsnn_image_shape>(images.size()), {}};
    for (size_t i = 0; i < sources.size(); i++)
        shapes.images[sources[i]] = source_shapes[i];
    const auto size_of = [&](uint32_t image) { return shapes.images[image].size; };
    for (const Op &op : ops) {
        const Subject subject(op.title.c_str());
        const LayerForm *form = op.flat.layer == MPSNN_NO_INDEX ? nullptr : &forms[op.flat.layer];
        Placement placed{};
        if (op.flat.forward == MPSNN_NO_INDEX) {
            placed = op.settings.family->place(op.settings, form, size_of(op.sources[0]));
            require(placed.size.width > 0 && placed.size.height > 0, "its source is ", size_of(op.sources[0]),
                    ", which leaves a result of ", placed.size,
                    "; the source must be at least as large as the kernel");
            require_image_size(placed.size, 1, "its result");
        } else {
            const Op &forward = ops[op.flat.forward];
            placed = {size_of(forward.sources[0]), shapes.geometries[op.flat.forward]};
            require(size_of(op.sources[0]) == size_of(forward.flat.result), "its source_gradient is ",
                    size_of(op.sources[0]), " (width x height x channels); it must be the forward result's ",
                    size_of(forward.flat.result));
            require(size_of(op.sources[1]) == placed.size, "its source_image is ", size_of(op.sources[1]),
                    " (width x height x channels); it must be the forward source's ", placed.size);
            if (op.flat.family == MPSNN_FAMILY_NEURON)
                op.settings.family->place(op.settings, form, placed.size); // it may have slopes of its own
        }
        const uint32_t own = images[op.flat.result].format;
        shapes.images[op.flat.result] = {placed.size, own == MPSNN_FORMAT_NONE ? format : own};
        shapes.geometries.push_back(placed.geometry);
    }
    return shapes;
}

} // namespace core
