// A graph: its model, a program for each recent set of shapes, and the encoding of both.
#pragma once

#include "cpu/program.h"
#include "queue.h"

namespace engine {

class Graph final : public Object {
public:
    explicit Graph(const mpsnn_graph_description &description);
    void reload(const mpsnn_layer *layers);
    void encode(Commands &commands, const mpsnn_graph_encoding &encoding);

private:
    std::shared_ptr<cpu::Program> program_for(const mpsnn_graph_encoding &encoding);
    void encode_update(Commands &commands, uint32_t index, const mpsnn_graph_encoding &encoding);

    std::shared_ptr<Model> model_;
    std::vector<std::shared_ptr<cpu::Program>> programs_; // the most recently used first
    uint64_t images_encoded_ = 0;
};

} // namespace engine
