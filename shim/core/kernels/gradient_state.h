// What a forward operation leaves for its gradient: lent to an update, exported, or a kernel's.
#pragma once

#include "kernels/node_kernel.h"
#include "resources/state.h"

namespace core {

using Spans = std::array<Span, MPSNN_STATE_PART_COUNT>;

// Owns the buffers of a back end's parts from the moment that they are handed over.
class BackendParts {
public:
    explicit BackendParts(const mpsnn_state_parts &given);
    // Temporaries if there is a lease.
    Spans spans(const Ref<Device> &device, const WeightsSpec &spec, const Ref<ReadCount> &read_count) const;

private:
    mpsnn_state_parts parts_;
    std::array<Native, MPSNN_STATE_PART_COUNT> natives_;
};

class GradientState : public State {
public:
    static constexpr const char *expected_type = "an MPSNNGradientState";

    // `forward` made it, from a source of that size.
    GradientState(const NodeSettings &forward, Ref<Kernel> its_kernel, const mpsnn_size &source,
                  Spans its_spans, Ref<ReadCount> its_read_count);
    // One that the back end made during an encode.
    static Ref<GradientState> exported(const GraphIR &ir, uint32_t op, const Shapes &shapes,
                                       Ref<NodeKernel> kernel, Native object, CommandBuffer &commands,
                                       bool is_temporary);

    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override;
    uint64_t resource_size() const override;
    bool belongs_to(const Kernel &kernel) const { return kernel_.get() == &kernel; }
    bool is_of_batch_normalization() const {
        return family == MPSNN_FAMILY_NORMALIZATION && node_kind == MPSNN_NORMALIZATION_BATCH;
    }
    // Fails unless it has that class, or for a convolution's a subclass.
    void require_class(bool holds, const char *wanted, const char *name) const;
    // Fails unless an optimizer can read them.
    void require_gradients(const char *name) const;
    void require_written(const char *name) const;
    virtual void reset();

    const mpsnn_family family;
    const uint32_t node_kind;
    Spans spans;
    Native native;             // null if it is only lent
    uint64_t sample_count = 0; // of a batch normalization

protected:
    void list_parts();
    // Makes it stand for the back end's object, which is temporary if there is a lease.
    void hold(Native object);
    // All that the back end has by now.
    Spans query_spans(const mpsnn_op &op, const WeightsSpec &spec) const;

    Ref<Storage> whole_; // of `native`, for as long as it shows no buffers

private:
    const Ref<Kernel> kernel_;
    const mpsnn_size source_;
};

} // namespace core
