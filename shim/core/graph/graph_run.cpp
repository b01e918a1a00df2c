// mpsnn_graph_run(): one call from the caller's arrays to the graph's results.
#include "graph/graph.h"
#include "resources/batch.h"
#include "resources/image_transfer.h"

using namespace core;

namespace {

// While the work uses the caller's memory, the wait has a deadline, since Ctrl-C does not end such a wait.
constexpr double longest_run_seconds = 1e8;

bool overlap(const mpsnn_array &a, const mpsnn_array &b) {
    const auto first = reinterpret_cast<uintptr_t>(a.bytes), second = reinterpret_cast<uintptr_t>(b.bytes);
    return first < second + b.length && second < first + a.length;
}

class Run {
public:
    Run(Graph &graph, const mpsnn_array *sources, size_t source_count, const mpsnn_array *results,
        size_t result_count)
        : graph_(graph), source_count_(source_count) {
        const GraphIR &ir = graph.ir();
        require(ir.losses.empty(),
                "the graph has a loss node that takes labels; give them to an encode instead");
        require(source_count == ir.sources.size(), "sources has ", source_count, " arrays; the graph takes ",
                ir.sources.size());
        const size_t returned = ir.requested[0] + ir.intermediates.size();
        require(result_count == returned, "results has ", result_count, " arrays; the graph returns ",
                returned);
        require_array(sources, source_count, "sources");
        require_array(results, result_count, "results");
        arrays_.reserve(source_count + result_count);
        for (size_t i = 0; i < source_count + result_count; i++)
            add(i < source_count ? sources[i] : results[i - source_count], i >= source_count);
    }

    void run() {
        require_may_wait();
        graph_.require_idle();
        const Ref<CommandBuffer> commands = graph_.own_commands();
        const size_t count = arrays_[0].type.count;
        Graph::Operands operands{commands, commands, count};
        operands.wants_result = graph_.ir().requested[0];
        operands.wants_intermediates = true;
        operands.supply = [this](size_t index, const mpsnn_image_shape &shape, bool has_default_allocator) {
            return supply(index, shape, has_default_allocator);
        };
        is_whole_ = graph_.takes_whole_batches(operands);
        for (size_t i = 0; i < source_count_; i++)
            add_source(arrays_[i], operands.sources);
        operands.is_whole = is_whole_;
        try {
            const Graph::Outputs outputs = graph_.encode(std::move(operands));
            const std::vector<Ref<Batch>> copied = list_copied(outputs, *commands);
            commands->commit_and_wait(shares_memory_ ? longest_run_seconds : -1);
            for (size_t i = 0; i < copied.size(); i++)
                if (const Array &array = arrays_[source_count_ + i]; copied[i])
                    copied[i]->read(static_cast<std::byte *>(array.bytes), array.type.layout,
                                    Condition::Deadline(-1));
        } catch (...) {
            if (commands->submission->stage() ==
                Submission::Stage::Open) // a callback may have kept its handle
                commands->discard();
            throw;
        }
    }

private:
    // The types are copied, because a callback could change the caller's.
    struct Array {
        mpsnn_array_type type;
        void *bytes;
        size_t length;
        bool is_shared = false;

        mpsnn_array view() const { return {&type, bytes, length}; }
    };

    void add(const mpsnn_array &given, bool is_result) {
        checked_array(given, *graph_.device, is_result ? "a result" : "a source");
        const Array array{*given.type, given.bytes, given.length};
        for (const Array &other : arrays_) {
            require(array.type.count == other.type.count, is_result ? "a result" : "a source", " has ",
                    array.type.count, " images; it must have the first source's ", other.type.count);
            require(!is_result || !overlap(given, other.view()),
                    "a result overlaps another array; it needs its own memory");
        }
        arrays_.push_back(array);
    }

    // A whole batch in the caller's memory, or null if the device cannot work there.
    Ref<Image> share(const Array &array) {
        const mpsnn_array_type &type = array.type;
        const mpsnn_size &size = type.shape.size;
        const bool is_channels_last = type.layout == MPSNN_DATA_LAYOUT_HEIGHT_X_WIDTH_X_FEATURE_CHANNELS ||
                                      size.channels == 1 || size.width * size.height == 1;
        if (!is_whole_ || !backend().buffer_wrap || graph_.device->properties.has_separate_copies ||
            !is_channels_last ||
            reinterpret_cast<uintptr_t>(array.bytes) % mpsnn_element_bytes(type.shape.format))
            return nullptr;
        shares_memory_ = true;
        void *buffer = nullptr;
        check(backend().buffer_wrap(graph_.device->for_mps(), array.bytes, array.length, nullptr, nullptr,
                                    &buffer, nullptr));
        const std::unique_ptr<void, void (*)(void *)> owner(buffer, backend().release);
        mpsnn_image_descriptor d = default_descriptor(type.shape);
        d.number_of_images = type.count;
        return std::make_shared<Image>(graph_.device, make_native(backend().batch_wrap, buffer, &d), d,
                                       nullptr);
    }

    void add_source(const Array &array, Images &sources) {
        if (Ref<Image> shared = share(array))
            return sources.emplace_back(std::move(shared))->storage->written_by_cpu();
        const Ref<Batch> batch = create_image_batch(graph_.device, array.view());
        if (is_whole_)
            return sources.push_back(std::static_pointer_cast<Image>(batch->whole()));
        for (const Ref<Image> &image : batch->elements_as<Image>("a source"))
            sources.push_back(image);
    }

    void require_shape(size_t index, const mpsnn_image_shape &shape) const {
        const mpsnn_image_shape &given = arrays_[source_count_ + index].type.shape;
        if (!(given.size == shape.size) || given.format != shape.format)
            fail(MPSNN_ERROR_VALUE, "results[", index, "] is ", describe(given.size, given.format),
                 "; it must be ", describe(shape.size, shape.format),
                 ", as width x height x channels in the graph's format");
    }

    Images supply(size_t index, const mpsnn_image_shape &shape, bool has_default_allocator) {
        require_shape(index, shape);
        Array &array = arrays_[source_count_ + index];
        if (Ref<Image> shared = share(array)) {
            array.is_shared = true;
            return {std::move(shared)};
        }
        if (has_default_allocator)
            return {};
        if (is_whole_)
            return {
                create_whole_batch(graph_.device, default_descriptor(shape), array.type.count, nullptr, 0)};
        return Image::create(Owner(graph_.device), default_descriptor(shape), array.type.count, true);
    }

    // Returns a batch for each result that must be copied out, and null for the others.
    std::vector<Ref<Batch>> list_copied(const Graph::Outputs &outputs, CommandBuffer &commands) const {
        const size_t count = arrays_[0].type.count, entries = is_whole_ ? 1 : count;
        std::vector<Ref<Batch>> copied;
        for (size_t i = 0; i + source_count_ < arrays_.size(); i++) {
            if (arrays_[source_count_ + i].is_shared)
                continue;
            const size_t own = outputs.results.size();
            const Ref<Image> *first =
                i * entries < own ? outputs.results.data() : &outputs.intermediates[i * entries - own];
            require_shape(i, {(*first)->descriptor.size, (*first)->descriptor.format});
            std::for_each(first, first + entries,
                          [&](const Ref<Image> &image) { image->storage->synchronize(commands); });
            copied.resize(i + 1);
            copied[i] = is_whole_ ? std::make_shared<Batch>(*first, count)
                                  : std::make_shared<Batch>(Batch::Elements(first, first + entries));
        }
        return copied;
    }

    Graph &graph_;
    const size_t source_count_;
    std::vector<Array> arrays_; // the sources, and then the results
    bool is_whole_ = false, shares_memory_ = false;
};

} // namespace

mpsnn_status mpsnn_graph_run(mpsnn_kernel graph, const mpsnn_array *sources, size_t source_count,
                             const mpsnn_array *results, size_t result_count) {
    return call("MPSNNGraph.run", [&] {
        Run(*find<Graph>(graph, "graph"), sources, source_count, results, result_count).run();
    });
}
