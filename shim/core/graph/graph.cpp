// Creating a graph, its properties, and reloading its weights.
#include "graph/graph.h"

#include "kernels/image_kernel.h"
#include "ops/neuron_checks.h"
#include "runtime/trial.h"

#include <algorithm>

namespace core {
namespace {

template <class Entries>
Objects nodes_of(const Entries &entries) {
    Objects nodes;
    for (const auto &entry : entries)
        nodes.push_back(entry.node);
    return nodes;
}

} // namespace

Graph::Graph(const Ref<Device> &owner, const ImageNodes &results, const std::vector<uint8_t> &needed)
    : Kernel("MPSNNGraph", owner), ir_(results, needed), kernels_(owner, ir_, &reloads_),
      shared_(ir_, work_) {
    const auto loaded = ir_.load_layers();
    build(loaded);
    router_.set_loaded(loaded);
    if (std::any_of(ir_.ops.begin(), ir_.ops.end(), std::mem_fn(&GraphIR::Op::updates_on_cpu)))
        cpu_updates_ = std::make_shared<CpuUpdates>(loaded.size());
    if (std::any_of(ir_.ops.begin(), ir_.ops.end(), std::mem_fn(&GraphIR::Op::updates)))
        step_order_ = std::make_shared<StepOrder>();
    const auto is_source = [&](uint32_t image) { return ir_.image_infos[image].producer == MPSNN_NO_INDEX; };
    const std::vector<uint32_t> returned = returned_images();
    needs_single_images_ =
        !ir_.exported_states.empty() || std::any_of(returned.begin(), returned.end(), is_source);
    for (const GraphIR::Op &op : ir_.ops) {
        const bool pads = op.flat.has_custom_padding && !op.flat.is_gradient;
        has_padding_callback_ |= pads;
        needs_single_images_ |=
            (pads || op.flat.has_callback) && std::any_of(op.sources.begin(), op.sources.end(), is_source);
    }
}

std::vector<uint32_t> Graph::returned_images() const {
    std::vector<uint32_t> images(ir_.requested[0], ir_.results[0]);
    for (const GraphIR::Intermediate &each : ir_.intermediates)
        images.push_back((each.is_source ? ir_.sources : ir_.outputs)[each.index]);
    return images;
}

Ref<CommandBuffer> Graph::own_commands() {
    if (!queue_)
        queue_ = std::make_shared<Queue>(device);
    Ref<CommandBuffer> commands = CommandBuffer::create(queue_);
    work_.wait_for_other_queues(*commands->submission);
    commands->allows_early_start = true;
    return commands;
}

void Graph::build(const GraphIR::LayerWeights &loaded) {
    auto layers = for_backend(loaded);
    for (size_t i = 0; i < layers.size(); i++)
        layers[i].takes_imports = router_.takes_imports(i);
    std::vector<mpsnn_op> ops;
    const mpsnn_graph_description description = ir_.description(layers, ops);
    for (const mpsnn_op &op : ops)
        require_true_derivative(*device, op);
    native = unlocked([&] { return make_native(backend().graph_create, device->for_mps(), &description); });
    if (step_order_)
        step_order_->did_replace_graph();
    if (label)
        Labelled::set(MPSNN_PROPERTY_LABEL, Text(label));
}

void Graph::add_work(CommandBuffer &commands) {
    commands.keep(native); // it may be replaced before the work has run
    work_.add(commands.submission);
}

// A data source of the program's own has the results of its updates only once they have run.
GraphIR::LayerWeights Graph::load_after_work() {
    if (!shared_.are_all() || cpu_updates_) {
        require_state(
            !work_.has_uncommitted(),
            "the graph is encoded in an uncommitted command buffer; commit that first, or discard it");
        work_.wait(Condition::Deadline(-1));
    }
    if (cpu_updates_)
        cpu_updates_->wait();
    shared_.invalidate();
    return ir_.load_layers();
}

void Graph::did_load(const GraphIR::LayerWeights &loaded) {
    router_.set_loaded(loaded);
    reloads_.clear();
    if (cpu_updates_)
        cpu_updates_->forget_changes();
}

// A back end's graph cannot change its seeds, so new seeds need a new graph.
void Graph::reseed(const Tuple &seeds) {
    const Tuple before = ir_.dropout_seeds();
    if (seeds == before)
        return;
    require_idle();
    const ScopedCounter in_use(is_in_use_);
    const auto loaded = load_after_work();
    ir_.set_dropout_seeds(seeds);
    try {
        build(loaded);
    } catch (...) {
        ir_.set_dropout_seeds(before);
        throw;
    }
    did_load(loaded);
}

Value Graph::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_FORMAT: return settings.format;
    case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY:
    case MPSNN_PROPERTY_ALLOCATOR_CONTEXT: return settings.result.get(property);
    case MPSNN_PROPERTY_OUTPUT_STATE_IS_TEMPORARY: return settings.states_are_temporary;
    case MPSNN_PROPERTY_RESULT_IMAGE_IS_NEEDED: return ir_.requested[0];
    case MPSNN_PROPERTY_RESULTS_ARE_NEEDED: return Tuple(ir_.requested.begin(), ir_.requested.end());
    case MPSNN_PROPERTY_RESULT_IMAGE: return ir_.result_node;
    case MPSNN_PROPERTY_SOURCE_IMAGE_NODES: return ir_.source_nodes;
    case MPSNN_PROPERTY_SOURCE_STATE_NODES: return ir_.state_nodes;
    case MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES: return nodes_of(ir_.intermediates);
    case MPSNN_PROPERTY_RESULT_STATE_NODES: return nodes_of(ir_.exported_states);
    case MPSNN_PROPERTY_RANDOM_POSITION: return random_position_.get();
    case MPSNN_PROPERTY_RANDOM_SEEDS: return ir_.dropout_seeds();
    default: return Kernel::get(property);
    }
}

bool Graph::set(mpsnn_property property, const Value &value) {
    switch (property) {
    case MPSNN_PROPERTY_FORMAT:
        require_format(value.uint(), "format");
        settings.format = static_cast<uint32_t>(value.uint());
        return true;
    case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY: settings.result = {value.uint() != 0}; return true;
    case MPSNN_PROPERTY_OUTPUT_STATE_IS_TEMPORARY: settings.states_are_temporary = value.uint(); return true;
    case MPSNN_PROPERTY_RANDOM_POSITION: random_position_.set(value.uint()); return true;
    case MPSNN_PROPERTY_RANDOM_SEEDS: reseed(std::get<Tuple>(value.held)); return true;
    default: return Kernel::set(property, value);
    }
}

void Graph::require_idle() const {
    require_state(!is_in_use_,
                  "the graph is being encoded or reloaded, by another thread or by the call that led "
                  "to this callback; wait until that returns, or give each thread a copy of the graph");
}

void Graph::reload_backend(const GraphIR::LayerWeights &layers) {
    if (!passes_check(*device, "graph_reload"))
        return build(layers);
    check(unlocked([&] { return backend().graph_reload(native.get(), for_backend(layers).data()); }));
}

void Graph::reload() {
    require_idle();
    if (shared_.are_all() && !cpu_updates_)
        return shared_.invalidate();
    const ScopedCounter in_use(is_in_use_);
    const auto loaded = load_after_work();
    reload_backend(loaded);
    did_load(loaded);
}

Shapes Graph::infer_shapes(const mpsnn_image_shape *sources, size_t count) const {
    require_array(sources, count, "sources");
    require(count == ir_.sources.size(), "sources has ", count, " shapes; the graph takes ",
            ir_.sources.size());
    for (size_t i = 0; i < count; i++) {
        require_image_size(sources[i].size, 1, "a source image");
        require_format(sources[i].format, "the format of a source image");
    }
    // A padding policy may change the kernel that it is given, so the graph's own kernels are not used.
    NodeKernels kernels(device, ir_);
    return Shapes(ir_, {sources, sources + count}, settings.format, [&](Shapes &so_far, uint32_t op) {
        Images placeholders;
        for (uint32_t image : ir_.ops[op].sources)
            placeholders.push_back(Image::placeholder(device, so_far.images[image]));
        call_padding_policy(ir_, kernels, placeholders, so_far, op);
    });
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_graph_create(mpsnn_device device, const mpsnn_image_node *results, const uint8_t *needed,
                                size_t count, mpsnn_kernel *graph) {
    return create("MPSNNGraph", graph, [&] {
        const auto owner = find<Device>(device, "device");
        const auto nodes = find_all<ImageNode>(results, count, "result_image");
        std::vector<uint8_t> flags(count);
        for (size_t i = 0; i < count; i++)
            flags[i] = !needed || needed[i];
        return std::make_shared<Graph>(owner, nodes, flags);
    });
}

mpsnn_status mpsnn_graph_reload(mpsnn_kernel graph) {
    return call("MPSNNGraph.reload_from_data_sources", [&] { find<Graph>(graph, "graph")->reload(); });
}

mpsnn_status mpsnn_graph_copy_nodes(mpsnn_kernel graph, mpsnn_image_node *results, size_t capacity,
                                    size_t *count) {
    return call("MPSNNGraph.copy", [&] {
        const ImageNodes nodes = find<Graph>(graph, "graph")->copy_nodes();
        publish_list({nodes.begin(), nodes.end()}, results, capacity, count);
    });
}

mpsnn_status mpsnn_graph_shapes(mpsnn_kernel handle, const mpsnn_image_shape *sources, size_t source_count,
                                mpsnn_image_shape *shapes, size_t capacity, size_t *count) {
    return call("MPSNNGraph", [&] {
        const auto graph = find<Graph>(handle, "graph");
        const Shapes all = graph->infer_shapes(sources, source_count);
        std::vector<mpsnn_image_shape> listed;
        for (size_t op = 0; op < graph->ir().node_count; op++)
            listed.push_back(all.images[graph->ir().ops[op].flat.result]);
        copy_list(listed, shapes, capacity, count, "shapes");
    });
}

mpsnn_status mpsnn_graph_result_shapes(mpsnn_kernel handle, const mpsnn_image_shape *sources,
                                       size_t source_count, mpsnn_image_shape *shapes, size_t capacity,
                                       size_t *count) {
    return call("MPSNNGraph.run", [&] {
        const auto graph = find<Graph>(handle, "graph");
        const Shapes all = graph->infer_shapes(sources, source_count);
        std::vector<mpsnn_image_shape> listed;
        for (uint32_t image : graph->returned_images())
            listed.push_back(all.images[image]);
        copy_list(listed, shapes, capacity, count, "shapes");
    });
}

mpsnn_status mpsnn_set_allocator(mpsnn_handle graph_or_node, mpsnn_allocator function, void *context) {
    return call("MPSImageAllocator", [&] {
        const Ref<Object> object = find_object(graph_or_node, "graph_or_node");
        const auto kernel = std::dynamic_pointer_cast<ImageKernel>(object);
        Allocation &allocation = kernel ? kernel->settings.allocation
                                 : object->kind == MPSNN_KIND_IMAGE_NODE
                                     ? cast<ImageNode>(object, "graph_or_node")->allocation
                                     : cast<Graph>(object, "graph_or_node")->settings.result;
        allocation.custom = {function, context};
    });
}
