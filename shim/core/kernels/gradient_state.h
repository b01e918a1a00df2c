// The state that a forward operation saves for its gradient. A graph passes it to an update callback.
// The states that a graph exports or a stand-alone kernel makes have the subclass KernelState.
#pragma once

#include "kernels/node_kernel.h"
#include "resources/state.h"

#include <utility>

namespace core {

using Spans = std::array<Span, MPSNN_STATE_PART_COUNT>;

// Takes ownership of the buffers that a back end returns for the parts of a state.
class BackendParts {
public:
    explicit BackendParts(const mpsnn_state_parts &given) noexcept : parts_(given) {}
    BackendParts(BackendParts &&other) noexcept
        : parts_(std::exchange(other.parts_, {})), natives_(std::move(other.natives_)) {}
    ~BackendParts();
    // The buffers are temporary if `read_count` is not null.
    Spans spans(const Ref<Device> &device, const WeightsSpec &spec, const Ref<ReadCount> &read_count) const;
    // One part without a Buffer, for work in `commands`. It is absent if the state lacks it.
    mpsnn_rows rows(size_t part, const WeightsSpec &spec, CommandBuffer &commands) const;

private:
    const Native &native(size_t part) const;

    mutable mpsnn_state_parts parts_; // a buffer moves from here to `natives_` on first use
    mutable std::array<Native, MPSNN_STATE_PART_COUNT> natives_;
};

class GradientState : public State {
public:
    static constexpr const char *expected_type = "an MPSNNGradientState";

    // `source` is the size of the forward operation's source.
    GradientState(const NodeSettings &forward, Ref<Kernel> its_kernel, const mpsnn_size &source,
                  Spans its_spans, Ref<ReadCount> its_read_count);

    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override;
    uint64_t resource_size() const override;
    Native native_state() const override { return native; }
    bool belongs_to(const Kernel &kernel) const { return kernel_.get() == &kernel; }
    bool is_batch_norm() const {
        return family == MPSNN_FAMILY_NORMALIZATION && node_kind == MPSNN_NORMALIZATION_BATCH;
    }
    // Unless `holds`, fails with a message that asks for the class `wanted`.
    void require_class(bool holds, const char *wanted, const char *name) const;
    // Fails unless the state has gradients for an optimizer to read.
    void require_gradients(const char *name) const;
    void require_written(const char *name) const;
    virtual void reset();

    const mpsnn_family family;
    const uint32_t node_kind;
    Spans spans;
    Native native;             // null in a state that is passed to an update callback
    uint64_t sample_count = 0; // for a batch normalization

protected:
    void update_parts();
    // Takes the back end's state object, which is temporary if this state has a read count.
    void attach_native(Native object);
    // Asks the back end for the parts that exist so far.
    Spans query_spans(const mpsnn_op &op, const WeightsSpec &spec) const;

    Ref<Storage> opaque_storage_; // stands for `native` while the state exposes no buffers

private:
    const Ref<Kernel> kernel_;
    const mpsnn_size source_;
};

} // namespace core
