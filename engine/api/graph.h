// The engine's MPSNNGraph: a graph IR and a cache of programs, one for each recent set of shapes.
#pragma once

#include "plan/program.h"
#include "runtime/queue.h"

namespace engine {

class Graph final : public Object {
public:
    explicit Graph(const mpsnn_graph_description &description);
    void reload(const mpsnn_layer_weights *layers);
    void encode(CommandBuffer &command_buffer, const mpsnn_graph_encoding &encoding);
    Command import_values(const mpsnn_weight_import &given) const;
    std::shared_ptr<const LayerWeights> layer(uint32_t index) const { return {ir_, &ir_->layers[index]}; }

private:
    // New objects, each with the address for its handle. The handles are written once nothing can fail.
    using PendingHandles = std::vector<std::pair<void **, std::unique_ptr<Object>>>;

    struct Run : RunArgs {
        std::shared_ptr<Program> program;
    };

    std::shared_ptr<Program> program_for(const mpsnn_graph_encoding &encoding);
    void bind_inputs(RunArgs &run, const mpsnn_graph_encoding &encoding);
    void make_outputs(RunArgs &run, const mpsnn_graph_encoding &encoding, PendingHandles &pending) const;
    void make_exports(RunArgs &run, const Program &program, const mpsnn_graph_encoding &encoding,
                      PendingHandles &pending) const;
    Command transfer(const char *name, const std::vector<Image> &images, const RunArgs &run, size_t batch,
                     std::function<void()> work) const;
    void encode_steps(CommandBuffer &command_buffer, std::shared_ptr<Run> run,
                      const mpsnn_graph_encoding &encoding);
    void encode_update(CommandBuffer &command_buffer, Program &program, uint32_t index, uint32_t update_kind,
                       const mpsnn_graph_encoding &encoding);
    Command update_command(CommandBuffer &command_buffer, size_t first_of_callback, uint32_t index,
                           uint32_t update_kind, const mpsnn_weight_buffers &result) const;

    std::shared_ptr<GraphIR> ir_;
    std::shared_ptr<const Origin> origin_ = std::make_shared<Origin>();
    std::vector<std::shared_ptr<const Origin>> nodes_; // indexed by operation
    std::vector<std::shared_ptr<Program>> programs_;   // the most recently used first
    size_t last_command_count_ = 0;
};

} // namespace engine
