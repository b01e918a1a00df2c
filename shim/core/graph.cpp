// MPSNNGraph: making one, reloading its weights, and checking and encoding a batch.
#include "kernel.h"
#include "updates.h"

using namespace core;

namespace {

using Images = std::vector<Ref<Image>>;

std::vector<mpsnn_layer> for_backend(const Blueprint::Layers &loaded) {
    std::vector<mpsnn_layer> layers;
    for (const auto &layer : loaded)
        layers.push_back(layer->for_backend());
    return layers;
}

// Sets a flag, or raises a count, for the length of a scope.
template <class T>
class Raised {
public:
    explicit Raised(T &value) : value_(value) { value_ = static_cast<T>(value_ + 1); }
    ~Raised() { value_ = static_cast<T>(value_ - 1); }

private:
    T &value_;
};

template <class T>
std::vector<void *> natives_of(const std::vector<Ref<T>> &objects, Commands &commands) {
    std::vector<void *> natives;
    for (const auto &object : objects) {
        commands.keep(object->native);
        natives.push_back(object->native.get());
    }
    return natives;
}

void require_batches(size_t given, size_t wanted, size_t batch, bool may_be_empty, const char *name) {
    require(given == wanted * batch || (may_be_empty && given == 0), name, " has ", given,
            " in all; the graph takes ", wanted, wanted == 1 ? " batch" : " batches", " of ", batch);
}

class Graph final : public Kernel {
public:
    static constexpr const char *noun = "an MPSNNGraph";

    Graph(const Ref<Device> &owner, const std::vector<Ref<ImageNode>> &results,
          const std::vector<uint8_t> &needed)
        : Kernel("MPSNNGraph", owner), blueprint_(results, needed), result_is_needed_(needed[0]) {
        const auto loaded = blueprint_.load_layers();
        const auto layers = for_backend(loaded);
        std::vector<mpsnn_op> ops;
        const mpsnn_graph_description description = blueprint_.description(layers, ops);
        native =
            unlocked([&] { return make_native(backend().graph_create, owner->for_mps(), &description); });
    }

    Value get(mpsnn_property property) override {
        switch (property) {
        case MPSNN_PROPERTY_FORMAT: return format_;
        case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY: return result_is_temporary_;
        case MPSNN_PROPERTY_RESULT_IMAGE_IS_NEEDED: return result_is_needed_;
        case MPSNN_PROPERTY_RESULT_IMAGE: return blueprint_.result_node;
        case MPSNN_PROPERTY_SOURCE_IMAGE_NODES: return blueprint_.source_nodes;
        case MPSNN_PROPERTY_SOURCE_STATE_NODES: return blueprint_.state_nodes;
        case MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES: {
            Objects nodes;
            for (const auto &intermediate : blueprint_.intermediates)
                nodes.push_back(intermediate.node);
            return nodes;
        }
        default: return Kernel::get(property);
        }
    }

    bool set(mpsnn_property property, const Value &value) override {
        switch (property) {
        case MPSNN_PROPERTY_FORMAT:
            require_format(value.uint(), "format");
            format_ = static_cast<uint32_t>(value.uint());
            return true;
        case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY: result_is_temporary_ = value.uint(); return true;
        default: return Kernel::set(property, value);
        }
    }

    void reload() {
        require_idle();
        require_state(!work_.has_uncommitted(),
                      "the graph is encoded in an uncommitted command buffer; commit that first");
        const Raised in_use(is_in_use_);
        work_.wait(Signal::Deadline(-1));
        const auto loaded = blueprint_.load_layers();
        check(unlocked([&] { return backend().graph_reload(native.get(), for_backend(loaded).data()); }));
    }

    void encode(mpsnn_command_buffer commands_handle, const mpsnn_graph_arguments &a) {
        require_idle();
        const Ref<Commands> commands = begin_encode(commands_handle);
        const size_t batch = a.batch_size;
        require_counts(a);
        const Images sources = find_all<Image>(a.source_images, a.source_image_count, "a source image");
        const auto states = find_all<Labels>(a.source_states, a.source_state_count, "a source state");
        const Blueprint::Shapes shapes = blueprint_.infer(shapes_of(sources, batch, *commands), format_);
        for (size_t i = 0; i < states.size(); i++) {
            const Blueprint::Op &loss = blueprint_.ops[blueprint_.losses[i / batch]];
            const Subject subject(loss.title.c_str());
            states[i]->require_fit(*commands, loss.flat.parameters.loss, shapes.images[loss.sources[0]].size);
        }

        work_.add(commands->submission);
        for (const auto &labels : states)
            labels->loss->storage->written_by(*commands);
        const Images outputs =
            run(find_object(commands_handle, "command_buffer"), commands, shapes, sources, states, batch);
        hand_out(a, sources, outputs);
    }

private:
    void require_idle() const {
        require_state(!is_in_use_,
                      "the graph is being encoded or reloaded, by another thread or by the call that led "
                      "to this callback; wait until that returns");
    }

    void require_counts(const mpsnn_graph_arguments &a) const {
        require_zeros(a.reserved);
        require(a.batch_size > 0, "the batch is empty; it needs at least one image");
        require_range(a.batch_size, 1, UINT32_MAX, "batch_size");
        require_batches(a.source_image_count, blueprint_.sources.size(), a.batch_size, false,
                        "source_images");
        require_batches(a.source_state_count, blueprint_.losses.size(), a.batch_size, false, "source_states");
        require_batches(a.result_count, result_is_needed_, a.batch_size, true, "results");
        require_batches(a.intermediate_image_count, blueprint_.intermediates.size(), a.batch_size, true,
                        "intermediate_images");
        require_array(a.results, a.result_count, "results");
        require_array(a.intermediate_images, a.intermediate_image_count, "intermediate_images");
    }

    static std::vector<mpsnn_image_shape> shapes_of(const Images &sources, size_t batch, Commands &commands) {
        std::vector<mpsnn_image_shape> shapes;
        for (size_t i = 0; i < sources.size(); i++) {
            sources[i]->require_source(commands, "a source image");
            const mpsnn_image_descriptor &d = sources[i]->descriptor;
            if (i % batch == 0)
                shapes.push_back({d.size, d.format});
            else if (!(d.size == shapes.back().size) || d.format != shapes.back().format)
                fail(MPSNN_ERROR_VALUE, "image ", i % batch, " of source ", i / batch, " is ",
                     describe(d.size, d.format), "; it must be like the first of its batch, ",
                     describe(shapes.back().size, shapes.back().format));
        }
        return shapes;
    }

    Images run(Ref<Object> given, const Ref<Commands> &commands, const Blueprint::Shapes &shapes,
               const Images &sources, const std::vector<Ref<Labels>> &states, size_t batch) {
        const std::vector<void *> source_natives = natives_of(sources, *commands),
                                  state_natives = natives_of(states, *commands);
        std::vector<void *> made(blueprint_.outputs.size() * batch);
        Updates updates(blueprint_, shapes, std::move(given), *commands);
        const mpsnn_graph_encoding encoding{static_cast<uint32_t>(batch),
                                            format_,
                                            options,
                                            result_is_temporary_,
                                            shapes.images.data(),
                                            shapes.geometries.data(),
                                            source_natives.data(),
                                            state_natives.data(),
                                            made.data(),
                                            Updates::hook,
                                            &updates};
        {
            const Raised in_use(is_in_use_), busy(commands->is_busy);
            const Raised nested(commands->graphs_encoding);
            check(unlocked(
                [&] { return backend().graph_encode(native.get(), commands->native.get(), &encoding); }));
        }

        std::vector<Native> natives;
        for (void *object : made)
            natives.push_back(adopt(object));
        Owner temporary(device), permanent(device);
        temporary.commands = commands;
        Images outputs;
        for (size_t i = 0; i < natives.size(); i++) {
            const uint32_t image = blueprint_.outputs[i / batch];
            const mpsnn_graph_image &settings = blueprint_.images[image];
            const bool is_temporary =
                image == blueprint_.results[0] ? encoding.result_is_temporary : settings.is_temporary;
            outputs.push_back(Image::made_by_backend(is_temporary ? temporary : permanent, natives[i]));
            outputs.back()->storage->written_by(*commands);
            if (settings.synchronize)
                outputs.back()->storage->synchronize(*commands);
        }
        updates.finish();
        return outputs;
    }

    void hand_out(const mpsnn_graph_arguments &a, const Images &sources, const Images &outputs) const {
        const Images results(outputs.begin(), outputs.begin() + static_cast<ptrdiff_t>(a.result_count));
        Images intermediates;
        for (size_t i = 0; i < a.intermediate_image_count; i++) {
            const Blueprint::Intermediate &which = blueprint_.intermediates[i / a.batch_size];
            intermediates.push_back(
                (which.is_source ? sources : outputs)[which.index * a.batch_size + i % a.batch_size]);
            // An image that is handed out a second time gets a read for that too.
            if ((which.is_source || (which.index == 0 && !results.empty())) && intermediates.back()->lease)
                intermediates.back()->lease->add(1);
        }
        std::vector<Resource *> read;
        for (const auto &source : sources)
            read.push_back(source.get());
        count_reads(std::move(read));
        reserve_handles(results.size() + intermediates.size());
        publish_all(results, a.results);
        publish_all(intermediates, a.intermediate_images);
    }

    Blueprint blueprint_;
    const bool result_is_needed_;
    uint32_t format_ = MPSNN_FORMAT_FLOAT16;
    bool result_is_temporary_ = false, is_in_use_ = false;
    PendingWork work_;
};

} // namespace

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

mpsnn_status mpsnn_graph_encode(mpsnn_kernel graph, mpsnn_command_buffer commands,
                                const mpsnn_graph_arguments *arguments) {
    return call("MPSNNGraph.encode", [&] {
        // A copy, since a callback could change the caller's.
        const mpsnn_graph_arguments given = pointee(arguments, "arguments");
        find<Graph>(graph, "graph")->encode(commands, given);
    });
}
