// What stand-alone image kernels have in common with those of a graph: Apple's properties, and the callbacks.
#pragma once

#include "nodes/node.h"
#include "resources/image.h"
#include "rules.h"
#include "runtime/kernel.h"

namespace core {

// What a kernel has once for each source.
struct SourceSettings {
    int64_t x = 0, y = 0;
    uint64_t first_image = 0; // the offset's z
    uint32_t edge_mode = MPSNN_EDGE_ZERO;
    uint64_t first_channel = 0, max_channel_count = UINT64_MAX;
    mpsnn_window window{1, 1, 1, 1, 1, 1};
};

using Clip = std::array<uint64_t, 6>; // x, y, z, width, height, depth
constexpr Clip no_clip{0, 0, 0, UINT64_MAX, UINT64_MAX, UINT64_MAX};

// Plain data, so that an encode can take a copy, and a state keep it.
struct KernelSettings {
    KernelSettings(NodeSettings given, size_t source_count)
        : operation(std::move(given)), sources(source_count) {}

    bool is(mpsnn_family id) const { return operation.is(id); }
    bool is(mpsnn_family id, uint32_t kind) const { return operation.is(id, kind); }
    bool is_gradient() const { return operand.has_value(); }
    bool is_transposed() const {
        return !is_binary && is(MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE);
    }
    void set_weights_spec(const WeightsSpec &its_spec);
    // Sets the offsets that put a source's window there.
    void set_offsets(const mpsnn_geometry &geometry, size_t source = 0);
    // The reverse, for the first source.
    mpsnn_geometry geometry() const;

    NodeSettings operation;
    std::vector<SourceSettings> sources;
    bool is_binary = false;
    std::optional<uint32_t> operand; // of a stand-alone gradient
    std::optional<WeightsSpec> spec;
    Clip clip = no_clip;
    uint64_t first_channel = 0; // of the destination
    int64_t kernel_offset[2]{};
    Allocation allocation{true};
    mpsnn_kernel_attributes attributes{};
    Floats fused_slopes;
};

uint32_t checked_edge_mode(const NodeSettings &settings, uint64_t mode, const std::string &name);

constexpr const char *allocated = "an image that an allocator returned";

class CnnKernel : public Kernel {
public:
    CnnKernel(const char *name, Ref<Device> owner, KernelSettings given)
        : Kernel(name, std::move(owner)), settings(std::move(given)) {}
    Value get(mpsnn_property property) override;
    mpsnn_neuron neuron() const override;

    // Both drop the lock.
    void call_padding_policy(const Images &sources, mpsnn_image_descriptor &descriptor);
    Images call_allocator(Callback<mpsnn_allocator> allocator, const Ref<Object> &commands,
                          const mpsnn_image_descriptor &descriptor, size_t count);

    KernelSettings settings;

protected:
    // Empty unless Apple's base classes, convolutions or normalizations let it be written.
    std::string name_of(mpsnn_property property) const;
    // Any source's offset, or a kernel offset.
    void set_offset(mpsnn_property property, const Value &value);
    // Where a binary kernel keeps that stride, or null for another property.
    uint64_t *stride_of(mpsnn_property property);

private:
    Value of_layer(mpsnn_property property) const;
};

} // namespace core
