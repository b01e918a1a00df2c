// The states that recurrent layers save for later encodes. Each state records its layer and its time step,
// because a back end would silently accept the wrong state.
#pragma once

#include "resources/state.h"
#include "rnn/rnn_layer.h"

namespace core {

// One time step of a forward pass. Numbers are never reused, and `previous` is 0 at the start of a sequence.
struct TimeStep {
    uint64_t number, previous, rows;
};

class SequenceState : public State {
public:
    // Fails unless `layer` may read the state in `commands`.
    void require_from(const RecurrentLayer &layer, CommandBuffer &commands, const ArgumentName &name) const;

    const Native native;
    const TimeStep step;

protected:
    SequenceState(const char *name, const RecurrentLayer &layer, CommandBuffer &producer, Native object,
                  const TimeStep &its_step, bool is_temporary);

private:
    uint64_t layer_id_;
    Ref<Submission> producer_;
};

class TrainingState final : public SequenceState {
public:
    static constexpr const char *expected_type = "an MPSRNNMatrixTrainingState";

    TrainingState(const RecurrentLayer &layer, CommandBuffer &producer, Native object,
                  const TimeStep &its_step, Ref<const MatrixVersions> its_weights, MatrixVersion its_source);
    uint64_t resource_size() const override;

    const Ref<const MatrixVersions> weights;
    const MatrixVersion source;
};

class RecurrentState final : public SequenceState {
public:
    static constexpr const char *expected_type = "an MPSRNNRecurrentMatrixState";

    RecurrentState(const RecurrentLayer &layer, CommandBuffer &producer, Native object,
                   const TimeStep &its_step, bool is_of_gradients);
    Value get(mpsnn_property property) override;
    void add_to(MemoryAccesses &accesses, const char *name) const;

    const bool holds_gradients;

private:
    std::vector<Ref<Matrix>> outputs_, cells_; // by layer
};

} // namespace core
