// mpsnn_graph_encode(): turns its arrays of handles, or of batches, into an encode's operands and back.
#include "graph/graph.h"
#include "graph/image_arrays.h"
#include "resources/batch.h"

using namespace core;

namespace {

void require_batches(size_t given, size_t wanted, size_t batch, bool may_be_empty, const char *name) {
    require(given == wanted * batch || (may_be_empty && given == 0), name, " has ", given,
            " in all; the graph takes ", wanted, wanted == 1 ? " batch" : " batches", " of ", batch,
            given == wanted ? ", or an mpsnn_batch for each if has_batches is 1" : "");
}

void require_counts(const GraphIR &ir, const mpsnn_graph_arguments &a) {
    require_zeros(a.reserved);
    require_range(a.has_batches, 0, 1, "has_batches");
    require(a.batch_size > 0, "the batch is empty; it needs at least one image");
    require_range(a.batch_size, 1, UINT32_MAX, "batch_size");
    const auto images = [&](size_t handles) {
        return saturating_product({handles, a.has_batches ? a.batch_size : 1});
    };
    require_batches(images(a.source_image_count), ir.sources.size(), a.batch_size, false, "source_images");
    require_batches(images(a.result_count), ir.requested[0], a.batch_size, true, "results");
    require_batches(images(a.intermediate_image_count), ir.intermediates.size(), a.batch_size, true,
                    "intermediate_images");
    require_array(a.results, a.result_count, "results");
    require_array(a.intermediate_images, a.intermediate_image_count, "intermediate_images");
    require_array(a.destination_states, a.destination_state_count, "destination_states");
}

// `batch` counts every image within the caller's MPSImages, since each has its own labels and states.
void require_state_counts(const GraphIR &ir, const mpsnn_graph_arguments &a, size_t labels, size_t batch) {
    require_range(batch, 1, UINT32_MAX, "batch_size times number_of_images");
    if (const size_t losses = ir.losses.size(); losses > 0)
        require(labels == losses * batch, "source_states has ", labels, " labels; ",
                losses == 1 ? ir.ops[ir.losses[0]].title : text("each of the graph's ", losses, " losses"),
                " needs an MPSCNNLossLabels for each image, and the sources have ", batch,
                batch == a.batch_size ? "" : ", counting their number_of_images");
    else
        require(labels == 0, "source_states has ", labels,
                " states; the graph has no loss node that takes labels, so leave them out");
    require_batches(a.destination_state_count, ir.exported_states.size(), batch, true, "destination_states");
}

std::vector<Ref<Batch>> find_batches(const mpsnn_handle *handles, size_t count, size_t size,
                                     const char *name) {
    std::vector<Ref<Batch>> batches = find_all<Batch>(handles, count, name);
    for (size_t i = 0; i < count; i++)
        require(batches[i]->count == size, name, "[", i, "] has ", batches[i]->count,
                " entries; the first batch of images has ", size);
    return batches;
}

template <class T>
void append_batches(std::vector<Ref<T>> &list, const std::vector<Ref<Batch>> &batches, bool is_whole,
                    const char *name) {
    for (const Ref<Batch> &batch : batches)
        if (is_whole)
            list.push_back(cast<T>(batch->whole(), name));
        else
            for (const Ref<Resource> &each : batch->elements())
                list.push_back(cast<T>(each, name));
}

void take_batches(const Graph &graph, const mpsnn_graph_arguments &a, Graph::Operands &o) {
    const auto sources = find_batches(a.source_images, a.source_image_count, a.batch_size, "source_images"),
               labels = find_batches(a.source_states, a.source_state_count, a.batch_size, "source_states");
    require_state_counts(graph.ir(), a, labels.size() * a.batch_size, a.batch_size);
    const auto is_whole = [](const Ref<Batch> &batch) { return batch->whole() != nullptr; };
    o.is_whole = std::all_of(sources.begin(), sources.end(), is_whole) &&
                 std::all_of(labels.begin(), labels.end(), is_whole) && graph.takes_whole_batches(o);
    append_batches(o.sources, sources, o.is_whole, "a source image");
    append_batches(o.labels, labels, o.is_whole, "a source state");
}

void take_handles(const Graph &graph, const mpsnn_graph_arguments &a, Graph::Operands &o) {
    o.sources = find_all<Image>(a.source_images, a.source_image_count, "a source image");
    const size_t length = ImageArrays(o.sources, a.batch_size).length();
    require_state_counts(graph.ir(), a, a.source_state_count, a.batch_size * length);
    o.labels = find_all<Labels>(a.source_states, a.source_state_count, "a source state");
}

Objects batches_of(const Images &images, size_t size, bool is_whole) {
    Objects batches;
    for (auto first = images.begin(); first < images.end();
         first += is_whole ? 1 : static_cast<ptrdiff_t>(size))
        batches.push_back(
            is_whole ? std::make_shared<Batch>(*first, size)
                     : std::make_shared<Batch>(Batch::Elements(first, first + static_cast<ptrdiff_t>(size))));
    return batches;
}

void encode(Graph &graph, mpsnn_command_buffer commands, const mpsnn_graph_arguments &a) {
    graph.require_idle();
    Graph::Operands operands{find_object(commands, "command_buffer"), graph.begin_encode(commands),
                             a.batch_size};
    require_counts(graph.ir(), a);
    operands.wants_result = a.result_count > 0;
    operands.wants_intermediates = a.intermediate_image_count > 0;
    (a.has_batches ? take_batches : take_handles)(graph, a, operands);
    const bool is_whole = operands.is_whole;
    const Graph::Outputs outputs = graph.encode(std::move(operands));
    const auto objects_of = [&](const Images &images) {
        return a.has_batches ? batches_of(images, a.batch_size, is_whole)
                             : Objects(images.begin(), images.end());
    };
    const Objects results = objects_of(outputs.results), intermediates = objects_of(outputs.intermediates);
    reserve_handles(results.size() + intermediates.size() + a.destination_state_count);
    publish_all(results, a.results);
    publish_all(intermediates, a.intermediate_images);
    if (a.destination_state_count)
        publish_all(outputs.states, a.destination_states);
}

} // namespace

mpsnn_status mpsnn_graph_encode(mpsnn_kernel graph, mpsnn_command_buffer commands,
                                const mpsnn_graph_arguments *arguments) {
    return call("MPSNNGraph.encode", [&] {
        // The arguments are copied, because a callback could change the caller's struct.
        const mpsnn_graph_arguments given = pointee(arguments, "arguments");
        encode(*find<Graph>(graph, "graph"), commands, given);
    });
}
