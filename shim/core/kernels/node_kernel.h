// The MPSCNNKernel that represents one operation of a graph to callbacks and gradient states.
#pragma once

#include "kernels/cnn_kernel.h"
#include "nodes/shape_inference.h"

namespace core {

class NodeKernel final : public CnnKernel {
public:
    NodeKernel(Ref<Device> owner, const GraphIR::Op &op, const WeightsSpec *spec);
    bool set(mpsnn_property property, const Value &value) override;

    // Takes the offsets from an encode's geometry. An edge mode that a callback chose is kept.
    void set_geometry(const mpsnn_geometry &geometry);
    // The inverse of set_geometry(), for use after a padding callback.
    void read_geometry(mpsnn_geometry &geometry) const;

    bool is_in_padding_callback = false;

private:
    bool set_in_callback(mpsnn_property property, const Value &value);

    const std::string title_; // messages name the node, because the user never created this kernel
    const bool has_window_;
    bool edge_mode_was_chosen_ = false;
};

// The kernels of a graph's operations. Each is created on first use.
class NodeKernels {
public:
    NodeKernels(Ref<Device> device, const GraphIR &ir)
        : device_(std::move(device)), ir_(ir), made_(ir.ops.size()) {}
    const Ref<NodeKernel> &of(uint32_t op, const Shapes &shapes);

private:
    const Ref<Device> device_;
    const GraphIR &ir_;
    std::vector<Ref<NodeKernel>> made_;
};

} // namespace core
