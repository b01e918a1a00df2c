// MPSState, and the subclasses that hold a layer's parameters or a loss's labels.
#pragma once

#include "resources/image.h"

namespace core {

class State : public Resource {
public:
    static constexpr const char *expected_type = "an MPSState";

    State(const char *name, Ref<Device> owner) : Resource(MPSNN_KIND_STATE, name, std::move(owner)) {}
    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override;
    uint64_t resource_size() const override;
    void require_usable(const CommandBuffer &commands, const char *name) const override;
    virtual Native native_state() const { return nullptr; } // the back end's own state, if it has one

    std::vector<Ref<Resource>> parts;
};

// A range of float32 values in a buffer. The buffer is null if the values are absent.
struct Span {
    Ref<Buffer> buffer;
    uint64_t offset = 0, count = 0;

    void *native() const { return buffer ? buffer->storage->native.get() : nullptr; }
    mpsnn_rows rows() const { return {native(), offset, 1, count, count * sizeof(float)}; }
};

Span new_span(const Owner &owner, uint64_t count, const Ref<ReadCount> &read_count);

// A convolution's weights and biases, or a normalization's pair: gamma and beta, or mean and variance.
class ParameterState : public State {
public:
    ParameterState(const char *name, Span its_weights, Span its_biases, Ref<ReadCount> its_read_count);

    const Span weights, biases;
};

class WeightsState final : public ParameterState {
public:
    static constexpr const char *expected_type = "an MPSCNNConvolutionWeightsAndBiasesState";

    WeightsState(Span its_weights, Span its_biases, Ref<ReadCount> its_read_count)
        : ParameterState("MPSCNNConvolutionWeightsAndBiasesState", std::move(its_weights),
                         std::move(its_biases), std::move(its_read_count)) {}
    Value get(mpsnn_property property) override;
    void require_counts(uint64_t weight_count, uint64_t bias_count, const char *name) const;
};

class NormalizationState final : public ParameterState {
public:
    static constexpr const char *expected_type =
        "an MPSCNNNormalizationGammaAndBetaState or an MPSCNNNormalizationMeanAndVarianceState";

    // `its_pair` is MPSNN_GAMMA_AND_BETA or MPSNN_MEAN_AND_VARIANCE.
    NormalizationState(uint32_t its_pair, Span first, Span second, Ref<ReadCount> its_read_count);
    Value get(mpsnn_property property) override;
    uint32_t pair() const { return pair_; }
    void require_fit(uint32_t wanted_pair, uint64_t channels, const char *name) const;

private:
    uint32_t pair_;
};

// The pair that an MPSNN_UPDATES_ bit replaces.
inline uint32_t pair_of(uint32_t update) {
    return update == MPSNN_UPDATES_WEIGHTS ? MPSNN_GAMMA_AND_BETA : MPSNN_MEAN_AND_VARIANCE;
}

inline uint32_t update_of(uint32_t pair) {
    return pair == MPSNN_GAMMA_AND_BETA ? MPSNN_UPDATES_WEIGHTS : MPSNN_UPDATES_STATISTICS;
}

class Labels final : public State {
public:
    static constexpr const char *expected_type = "an MPSCNNLossLabels";

    Labels(Native object, Ref<Image> its_loss, Ref<Image> its_labels, Ref<Image> its_weights);
    Value get(mpsnn_property property) override;
    Native native_state() const override { return native; }
    // The labels of each image of a whole batch, given its split loss images; see batch.h.
    std::vector<Ref<Labels>> split(const Images &losses) const;
    // Fails unless a loss can compare the labels with a prediction of this size.
    void require_fit(CommandBuffer &commands, const mpsnn_size &prediction) const;

    const Native native;
    const Ref<Image> loss, labels, weights; // `weights` may be null
    // The temporaries that those two are plain images of, if the back end reads such labels itself.
    Native temporary_labels, temporary_weights;
    // Over at least this many channels, each pixel's labels are known to sum to 1 and to share one weight.
    uint64_t min_normalized_channels = UINT64_MAX;
};

} // namespace core
