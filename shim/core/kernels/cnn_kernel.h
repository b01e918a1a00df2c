// MPSCNNKernel: the properties and callbacks common to stand-alone image kernels and the kernels of a graph.
#pragma once

#include "nodes/node.h"
#include "resources/image.h"
#include "runtime/kernel.h"

namespace core {

// The settings that a kernel has once for each source.
struct SourceSettings {
    int64_t x = 0, y = 0;
    uint64_t first_image = 0; // the offset's z
    uint32_t edge_mode = MPSNN_EDGE_ZERO;
    uint64_t first_channel = 0, max_channel_count = UINT64_MAX;
    mpsnn_window window{1, 1, 1, 1, 1, 1};
};

using Clip = std::array<uint64_t, 6>; // x, y, z, width, height, depth
constexpr Clip no_clip{0, 0, 0, UINT64_MAX, UINT64_MAX, UINT64_MAX};

// Plain data, so that an encode can copy the settings and a state can keep that copy.
struct KernelSettings {
    KernelSettings(NodeSettings given, size_t source_count)
        : operation(std::move(given)), sources(source_count) {}

    bool is(mpsnn_family id) const { return operation.is(id); }
    bool is(mpsnn_family id, uint32_t kind) const { return operation.is(id, kind); }
    bool is_batch_norm() const { return operation.is_batch_norm(); }
    bool is_gradient() const { return operand.has_value(); }
    bool is_transposed() const {
        return !has_two_sources && is(MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE);
    }
    void set_weights_spec(const WeightsSpec &its_spec);
    // Sets a source's offsets from the padding in `geometry`.
    void set_offsets(const mpsnn_geometry &geometry, size_t source = 0);
    // The inverse of set_offsets(), for the first source.
    mpsnn_geometry geometry() const;

    NodeSettings operation;
    std::vector<SourceSettings> sources;
    bool has_two_sources = false;
    std::optional<uint32_t> operand; // set only in a stand-alone gradient kernel
    std::optional<WeightsSpec> spec;
    Clip clip = no_clip;
    uint64_t first_channel = 0; // of the destination
    int64_t kernel_offset[2]{};
    Allocation allocation{true};
    mpsnn_kernel_attributes attributes{};
    Floats fused_slopes;
};

uint32_t checked_edge_mode(const NodeSettings &settings, uint64_t mode, const std::string &name);

constexpr const char *allocated_image = "an image that an allocator returned";

class CnnKernel : public Kernel {
public:
    CnnKernel(const char *name, Ref<Device> owner, KernelSettings given)
        : Kernel(name, std::move(owner)), settings(std::move(given)) {}
    Value get(mpsnn_property property) override;
    mpsnn_neuron neuron() const override;

    // Both functions drop the lock.
    void call_padding_policy(const Images &sources, mpsnn_image_descriptor &descriptor);
    Images call_allocator(Callback<mpsnn_allocator> allocator, const Ref<Object> &commands,
                          const mpsnn_image_descriptor &descriptor, size_t count);

    KernelSettings settings;

protected:
    // The name of a property that is writable in Apple's base classes, convolutions or normalizations, or "".
    std::string writable_property_name(mpsnn_property property) const;
    // Sets the `offset` of any source, or kernel_offset_x or kernel_offset_y.
    void set_offset(mpsnn_property property, const Value &value);
    // The field that stores a pixel stride of a kernel with two sources, or null for any other property.
    uint64_t *stride_field(mpsnn_property property);

private:
    Value get_weights_property(mpsnn_property property) const;
};

} // namespace core
