// The kernel of one operation of a graph, as states and callbacks hand it out.
#pragma once

#include "kernel.h"
#include "shapes.h"

namespace core {

class NodeKernel final : public Kernel {
public:
    NodeKernel(Ref<Device> owner, const Blueprint::Op &op, const LayerForm *form);
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;
    mpsnn_neuron neuron() const override;

    // Takes the offsets of an encode. An edge mode that a callback chose stays.
    void show(const mpsnn_geometry &geometry);
    // The reverse, after a padding callback.
    void apply(mpsnn_geometry &geometry) const;

    bool is_in_padding_callback = false;

private:
    Value of_layer(mpsnn_property property) const;
    Value of_source(mpsnn_property property);
    bool move(mpsnn_property property, const Value &value);
    bool is_transposed() const {
        return !is_binary_ && settings_.is(MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE);
    }

    const std::string title_; // its node's, which is what the user made
    NodeSettings settings_;
    const bool is_binary_, has_window_;
    const std::optional<LayerForm> form_;
    mpsnn_window window_{1, 1, 1, 1, 1, 1};
    int64_t offset_[2]{}, kernel_offset_[2]{};
    uint32_t edge_mode_ = MPSNN_EDGE_ZERO;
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
