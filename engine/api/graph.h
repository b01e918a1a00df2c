// A graph: its model, a program for each recent set of shapes, and the encoding of both.
#pragma once

#include "plan/program.h"
#include "runtime/queue.h"

namespace engine {

class Graph final : public Object {
public:
    explicit Graph(const mpsnn_graph_description &description);
    void reload(const mpsnn_layer_weights *layers);
    void encode(Commands &commands, const mpsnn_graph_encoding &encoding);

private:
    // New objects, and where each is to be written once nothing more can fail.
    using Deliveries = std::vector<std::pair<void **, std::unique_ptr<Object>>>;

    std::shared_ptr<Program> program_for(const mpsnn_graph_encoding &encoding);
    void take_inputs(Run &run, const mpsnn_graph_encoding &encoding);
    void make_outputs(Run &run, const mpsnn_graph_encoding &encoding, Deliveries &deliveries) const;
    void make_exports(Run &run, const Program &program, const mpsnn_graph_encoding &encoding,
                      Deliveries &deliveries) const;
    Piece transfer(const char *name, const std::vector<Image> &images, size_t batch,
                   std::function<void()> run) const;
    Piece import_values(const mpsnn_weight_import &given) const;
    void encode_update(Commands &commands, const Program &program, uint32_t index, uint32_t what,
                       const mpsnn_graph_encoding &encoding);
    Piece take_update(Commands &commands, size_t first_of_hook, uint32_t index, uint32_t what,
                      const mpsnn_weight_buffers &result) const;

    std::shared_ptr<Model> model_;
    std::shared_ptr<const Origin> origin_ = std::make_shared<Origin>();
    std::vector<std::shared_ptr<const Origin>> nodes_; // by operation
    std::vector<std::shared_ptr<Program>> programs_;   // the most recently used first
};

} // namespace engine
