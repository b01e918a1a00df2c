// A stand-alone kernel: its weights, a program for each recent use, and the encoding of both.
#pragma once

#include "api/lowering.h"
#include "plan/program.h"
#include "runtime/queue.h"

namespace engine {

class ImageKernel final : public Object {
public:
    ImageKernel(const mpsnn_op &op, const mpsnn_layer_weights *layer);

    void encode(Commands &commands, const mpsnn_kernel_encoding &encoding);
    void make_states(const mpsnn_kernel_encoding &encoding, Memory::When when, void **states) const;
    size_t storage_bytes(const mpsnn_kernel_encoding &encoding);

    void reload(uint32_t what, const mpsnn_layer_weights &given);
    void import_values(Commands &commands, uint32_t what, const mpsnn_weight_buffers &values);
    mpsnn_state_parts export_values(Commands &commands) const;

private:
    struct Prepared {
        std::string key;
        std::shared_ptr<Model> model;
        std::shared_ptr<Program> program;
        Cost cost;
    };

    const Layer *form() const { return live_ ? &form_ : nullptr; }
    const Prepared &prepare(const Lowering &lowering, const mpsnn_kernel_encoding &encoding);
    void take_name(const mpsnn_op &op);

    // Both have the same values. Encodes look at the first, and running work counts versions in the second.
    Layer form_;
    std::shared_ptr<Layer> live_;
    std::shared_ptr<const Origin> origin_;
    std::vector<Prepared> prepared_; // the most recently used first
};

} // namespace engine
