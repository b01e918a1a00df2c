// What a blueprint's graph returns, and its layers.
#include "nodes/graph_ir.h"

#include <algorithm>

namespace core {

mpsnn_op Blueprint::Op::described() const {
    mpsnn_op op = flat;
    op.sources = sources.data();
    op.source_count = static_cast<uint32_t>(sources.size());
    op.label = label ? label->c_str() : nullptr;
    return op;
}

void Blueprint::list_outputs(const ImageNodes &image_nodes) {
    std::vector<bool> is_result(images.size());
    for (size_t i = 0; i < results.size(); i++) {
        require(!is_result[results[i]], "result image ", i, " repeats an earlier one; list each once");
        is_result[results[i]] = true;
    }

    // Exports come consumer first, and further results after them (graph question 28).
    if (results_needed[0])
        outputs.push_back(results[0]);
    const auto give_back = [&](uint32_t image) {
        const auto &node = image_nodes[image];
        const bool is_source = !node->producer, is_first = image == results[0] && results_needed[0];
        const auto source = std::lower_bound(sources.begin(), sources.end(), image) - sources.begin();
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
}

// A graph may drop whatever no output and no update depends on, but a caller still wants the value of a loss,
// and an exported state.
void Blueprint::keep_side_effects() {
    std::vector<bool> is_read(images.size());
    for (uint32_t image : outputs)
        is_read[image] = true;
    std::vector<size_t> places(images.size(), SIZE_MAX); // among the results
    for (size_t i = 0; i < results.size(); i++)
        places[results[i]] = i;
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
        const uint32_t image = op->flat.result;
        if ((op->settings.family->takes_labels || op->flat.exports_state) && !is_read[image]) {
            const size_t place = std::min(places[image], results.size());
            if (place == results.size())
                results.push_back(image);
            results_needed.resize(results.size());
            results_needed[place] = is_read[image] = true;
            images[image].is_exported = place > 0;
            images[image].has_allocator = false;
            outputs.push_back(image);
        }
        if (is_read[image] || op->flat.updates)
            for (uint32_t source : op->sources)
                is_read[source] = true;
    }
}

void Blueprint::require_form(const Op &op) const {
    const Subject subject(op.title.c_str());
    const LayerForm &form = *form_of(op);
    op.settings.family->require_layer(op.settings, form, op.flat.is_gradient);
    if (!op.flat.is_gradient)
        return;
    const LayerForm &forward = *form_of(ops[op.flat.forward]);
    require(form == forward, "its weights are ", form.describe(), "; they must be like the forward node's, ",
            forward.describe());
    if (op.updates && form.derived_by)
        fail(MPSNN_ERROR_VALUE, "its data source has an update and ", form.derived_by,
             ", which cannot be trained; give it plain weights, or the training_style UPDATE_DEVICE_NONE");
}

Ref<const LoadedLayer> Blueprint::reload_layer(size_t index) const {
    const Op &op = ops[layer_ops_[index]];
    const Subject subject(op.title.c_str());
    auto layer = op.settings.weights->load();
    require(layer->form == forms[index], "its data source now gives ", layer->form.describe(),
            "; a reload must keep ", forms[index].describe());
    return layer;
}

Blueprint::Layers Blueprint::load_layers() {
    Layers layers;
    if (!forms.empty()) {
        while (layers.size() < forms.size())
            layers.push_back(reload_layer(layers.size()));
        return layers;
    }
    for (uint32_t index : layer_ops_) {
        const Subject subject(ops[index].title.c_str());
        forms.push_back(layers.emplace_back(ops[index].settings.weights->load())->form);
    }
    for (Op &op : ops)
        if (form_of(op)) {
            // A node without a label takes that of its data source.
            if (!op.label && (op.label = op.settings.weights->label))
                op.title = title_of(op.title, op.label);
            require_form(op);
        }
    return layers;
}

mpsnn_graph_description Blueprint::description(const std::vector<mpsnn_layer_weights> &layers,
                                               std::vector<mpsnn_op> &flat_ops) const {
    const auto count = [](const auto &list) { return static_cast<uint32_t>(list.size()); };
    for (const Op &op : ops)
        flat_ops.push_back(op.described());
    return {flat_ops.data(),       images.data(),  layers.data(),  sources.data(), results.data(),
            results_needed.data(), outputs.data(), count(ops),     count(images),  count(layers),
            count(sources),        count(results), count(outputs), count(losses)};
}

Tuple Blueprint::dropout_seeds() const {
    Tuple seeds;
    for (const Op &op : ops)
        if (op.settings.is(MPSNN_FAMILY_DROPOUT) && !op.flat.is_gradient)
            seeds.push_back(op.flat.parameters.dropout.seed);
    return seeds;
}

void Blueprint::set_dropout_seeds(const Tuple &seeds) {
    auto next = seeds.begin();
    for (Op &op : ops)
        if (op.settings.is(MPSNN_FAMILY_DROPOUT))
            op.settings.parameters.dropout.seed = op.flat.parameters.dropout.seed =
                op.flat.is_gradient ? ops[op.flat.forward].flat.parameters.dropout.seed : *next++;
}

std::vector<mpsnn_layer_weights> for_backend(const Blueprint::Layers &loaded) {
    std::vector<mpsnn_layer_weights> layers;
    for (const auto &layer : loaded)
        layers.push_back(layer->for_backend());
    return layers;
}

} // namespace core
