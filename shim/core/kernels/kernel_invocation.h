// Where an image kernel reads and writes: its settings, worked out for the images of one call.
#pragma once

#include "kernels/cnn_kernel.h"

namespace core {

struct Operands;

// One encode. The states that it writes share it.
struct KernelInvocation {
    explicit KernelInvocation(KernelSettings given) : settings(std::move(given)) {}

    bool is_empty() const { return count == 0 || flat.clip.size.width == 0 || flat.clip.size.height == 0; }
    // What a source has of the width, the height and the channels that matter.
    mpsnn_size size_read(size_t source) const;
    // Whether a gradient could take one for the other.
    bool is_like(const KernelInvocation &other) const;

    KernelSettings settings; // what `flat` points into
    mpsnn_kernel_invocation flat{};
    // The entries of each batch that take part.
    size_t first_source[MPSNN_MAX_KERNEL_SOURCES]{}, first_destination = 0, count = 0;
    uint64_t images = 1; // of each MPSImage
};

mpsnn_op op_of(const KernelSettings &k, const char *class_name);
// Sets a gradient's sources as its forward encode had them.
void match_forward_sources(KernelSettings &k, const KernelInvocation &forward);
// The destination that the padding gives, before any callback. It sets the offsets.
mpsnn_image_descriptor infer_destination(KernelSettings &k, const Operands &operands);
Ref<const KernelInvocation> resolve_invocation(const KernelSettings &k, const char *class_name,
                                               const Operands &operands,
                                               const mpsnn_image_descriptor &destination);
void require_fused_slopes(const KernelSettings &k, uint64_t channels);

// Whether it is one of the four passes over an MPSCNNBatchNormalizationState.
inline bool is_batch_norm_pass(const KernelSettings &k) {
    return k.is(MPSNN_FAMILY_STATISTICS) || k.is(MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH);
}

inline bool can_fuse_neuron(const KernelSettings &k) {
    return is_batch_norm_pass(k) && (k.is_gradient() || !k.is(MPSNN_FAMILY_STATISTICS));
}

// Whether one state serves the whole batch.
inline bool shares_state(const KernelSettings &k) {
    return mpsnn_has_batch_state(k.operation.family->id, k.operation.kind);
}
bool makes_state(const KernelSettings &k);
bool modifies_state(const KernelSettings &k);

inline bool is_crop_and_resize(const KernelSettings &k) {
    return k.is(MPSNN_FAMILY_RESIZE, MPSNN_RESIZE_REGIONS);
}

} // namespace core
