// The kernel of one operation of a graph, as states and callbacks hand it out.
#pragma once

#include "kernels/cnn_kernel.h"
#include "nodes/shape_inference.h"

namespace core {

class NodeKernel final : public CnnKernel {
public:
    NodeKernel(Ref<Device> owner, const GraphIR::Op &op, const WeightsSpec *spec);
    bool set(mpsnn_property property, const Value &value) override;

    // Takes the offsets of an encode. An edge mode that a callback chose stays.
    void set_geometry(const mpsnn_geometry &geometry);
    // The reverse, after a padding callback.
    void read_geometry(mpsnn_geometry &geometry) const;

    bool is_in_padding_callback = false;

private:
    bool set_in_callback(mpsnn_property property, const Value &value);

    const std::string title_; // its node's, which is what the user made
    const bool has_window_;
    bool edge_mode_was_chosen_ = false;
};

// Each is made when somebody first asks for it.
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
