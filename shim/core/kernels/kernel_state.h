// The state of a stand-alone kernel, and how far the encodes that are given it have come.
#pragma once

#include "kernels/gradient_state.h"
#include "kernels/kernel_invocation.h"

namespace core {

class KernelState final : public GradientState {
public:
    static constexpr const char *expected_type = "the state of a stand-alone kernel";

    // In order. Only a batch normalization has them all.
    enum class Stage { Unwritten, Statistics, Forward, StatisticsGradient, Gradient };

    KernelState(const Ref<Kernel> &kernel, Ref<const KernelInvocation> invocation, Native object,
                Ref<ReadCount> its_read_count);
    void reset() override;

    // The latest forward encode, or else the one that it was made for.
    const Ref<const KernelInvocation> &record() const { return progress().record; }
    // Whether that kernel's encode adds to the one before.
    bool is_continued_by(const KernelSettings &k) const;
    // Fails unless it has had all that must come before that kernel's encode.
    void require_stage(const KernelSettings &k, const char *name) const;
    void require_order(CommandBuffer &commands, const char *name) const;
    // After an encode that was given it as a destination, or as a source.
    void written_by(const Ref<const KernelInvocation> &invocation, CommandBuffer &commands);
    void read_by(const Ref<const KernelInvocation> &invocation, CommandBuffer &commands);

    const Ref<const KernelInvocation> made_for;
    Ref<KernelState> reversed; // a transpose's may stand for that of its convolution too

private:
    struct Progress {
        Stage stage;
        Ref<const KernelInvocation> record;
        Ref<Submission> by;
    };

    const Progress &progress() const;
    void advance(Stage stage, Ref<const KernelInvocation> record, CommandBuffer &commands);
    // The two parts from `first` on.
    void write(size_t first, CommandBuffer &commands);

    // `before_` is from another command buffer, and holds again if that of `now_` is discarded.
    Progress now_, before_;
    Spans known_; // a batch normalization shows each only once it has values
};

} // namespace core
