// The kernel of one operation of a graph, as states and callbacks hand it out.
#pragma once

#include "kernels/cnn_kernel.h"
#include "nodes/shape_inference.h"

namespace core {

class NodeKernel final : public CnnKernel {
public:
    NodeKernel(Ref<Device> owner, const Blueprint::Op &op, const LayerForm *form);
    bool set(mpsnn_property property, const Value &value) override;

    // Takes the offsets of an encode. An edge mode that a callback chose stays.
    void show(const mpsnn_geometry &geometry);
    // The reverse, after a padding callback.
    void apply(mpsnn_geometry &geometry) const;

    bool is_in_padding_callback = false;

private:
    bool move(mpsnn_property property, const Value &value);

    const std::string title_; // its node's, which is what the user made
    const bool has_window_;
    bool edge_mode_was_chosen_ = false;
};

// Each is made when somebody first asks for it.
class NodeKernels {
public:
    NodeKernels(Ref<Device> device, const Blueprint &blueprint)
        : device_(std::move(device)), blueprint_(blueprint), made_(blueprint.ops.size()) {}
    const Ref<NodeKernel> &of(uint32_t op, const Shapes &shapes);

private:
    const Ref<Device> device_;
    const Blueprint &blueprint_;
    std::vector<Ref<NodeKernel>> made_;
};

} // namespace core
