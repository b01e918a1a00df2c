// MPSNNGraph. graph_encode.cpp implements the encode, and graph_arguments.cpp and graph_run.cpp call it.
#pragma once

#include "graph/checked_features.h"
#include "graph/cpu_updates.h"
#include "graph/graph_callbacks.h"
#include "graph/import_router.h"
#include "graph/kernel_reloads.h"
#include "graph/shared_layers.h"
#include "graph/step_order.h"
#include "runtime/commit_counter.h"

namespace core {

class Graph final : public Kernel {
public:
    static constexpr const char *expected_type = "an MPSNNGraph";

    // The settings that may change between encodes.
    struct Settings {
        uint32_t format = MPSNN_FORMAT_FLOAT16;
        Allocation result{false};
        bool states_are_temporary = false;
    };

    // The operands of one encode, whose counts are right. Each list has one batch after another.
    struct Operands {
        Ref<Object> given_commands; // the object that the caller passed, which may be an MPSCommandBuffer
        Ref<CommandBuffer> commands;
        size_t batch_size;
        bool is_whole = false; // each batch is one object; see resources/batch.h
        Images sources{};
        std::vector<Ref<Labels>> labels{};
        bool wants_result = false, wants_intermediates = false;
        // Optional. Returns permanent images for the returned image with this index, in place of its
        // allocator's. If that is the default one, it may return none.
        std::function<Images(size_t index, const mpsnn_image_shape &, bool has_default_allocator)> supply{};
    };

    struct Outputs {
        Images results, intermediates;
        std::vector<Ref<State>> states;
    };

    Graph(const Ref<Device> &owner, const ImageNodes &results, const std::vector<uint8_t> &needed);
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;
    void reload();
    void require_idle() const;
    // Whether an encode with these wishes needs nothing of a batch's single images.
    bool takes_whole_batches(const Operands &operands) const;
    Outputs encode(Operands operands);
    // Makes the command buffer for mpsnn_graph_run(), whose work follows the graph's committed work.
    Ref<CommandBuffer> own_commands();
    const GraphIR &ir() const { return ir_; }
    // The graph's images that an encode returns: the result if it is needed, and the intermediate images.
    std::vector<uint32_t> returned_images() const;
    ImageNodes copy_nodes() const { return ir_.copy_nodes(); }
    // It drops the lock while a padding policy runs.
    Shapes infer_shapes(const mpsnn_image_shape *sources, size_t count) const;

    Settings settings;

private:
    class Encode;
    friend class ImportRouter;
    friend class KernelReloads;
    Allocation allocation_of(uint32_t image, const Settings &now) const;
    Ref<const Shapes> shapes_for(const EncodeContext &ctx, size_t entries, uint32_t format);
    void build(const GraphIR::LayerWeights &loaded);
    void add_work(CommandBuffer &commands);
    GraphIR::LayerWeights load_after_work();
    void did_load(const GraphIR::LayerWeights &loaded);
    void reseed(const Tuple &seeds);
    void reload_backend(const GraphIR::LayerWeights &layers);

    GraphIR ir_;
    KernelReloads reloads_{*this};
    NodeKernels kernels_;
    CheckedFeatures checked_features_;
    SharedLayers shared_;
    ImportRouter router_{*this};
    CommitCounter random_position_{CommitCounter::Kind::Stream};
    Ref<CpuUpdates> cpu_updates_; // null unless some layer is updated on the CPU
    bool is_in_use_ = false;
    PendingWork work_;
    bool needs_single_images_ = false; // it exports a state or a source, or shows a source to a callback
    bool has_padding_callback_ = false;
    Ref<const Shapes> last_shapes_; // null if there is such a callback
    uint32_t last_format_ = 0;
    Ref<Queue> queue_;          // null until the first own_commands()
    Ref<StepOrder> step_order_; // null unless the graph trains
};

} // namespace core
