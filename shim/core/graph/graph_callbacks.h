// The user's callbacks that run at the start of a graph's encode, before the back end's. Each drops the lock.
#pragma once

#include "kernels/node_kernel.h"
#include "resources/image.h"

namespace core {

// One encode of a graph.
struct EncodeContext {
    const GraphIR &ir;
    NodeKernels &kernels;
    Ref<Object> given_commands; // the object that the caller passed, which may be an MPSCommandBuffer
    Ref<CommandBuffer> commands;
    Images sources; // one batch after another; they are whole only if no callback sees them
    size_t batch;

    uint64_t sample_count(const mpsnn_size &size) const { return batch * size.width * size.height; }
};

void call_padding_policy(const EncodeContext &ctx, Shapes &shapes, uint32_t op);
// The same outside an encode. `sources` are the images that the policy is shown.
void call_padding_policy(const GraphIR &ir, NodeKernels &kernels, const Images &sources, Shapes &shapes,
                         uint32_t op);

// Each operation's factor (a loss weight or a Gram matrix's alpha) and scale transforms, for one encode.
class OpInputs {
public:
    OpInputs(const EncodeContext &ctx, const Shapes &shapes);
    const mpsnn_op_inputs *data() const { return inputs_.data(); }

private:
    std::vector<mpsnn_op_inputs> inputs_;
    std::vector<std::vector<mpsnn_transform>> transforms_;
};

// Allocates a batch for the graph's image with index `image`, as MPSImages that hold `length` images each.
Images call_allocator(const EncodeContext &ctx, const Shapes &shapes, uint32_t image,
                      const Callback<mpsnn_allocator> &allocator, size_t length);
// Fails unless the graph can write every image that its allocators returned. The other outputs are null.
void require_allocated(const EncodeContext &ctx, const Images &outputs, const Images &labels);

} // namespace core
