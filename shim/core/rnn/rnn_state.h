// What the recurrent layers leave for later encodes. Each state knows where it came from, since a back end
// would take a wrong one in silence.
#pragma once

#include "resources/state.h"
#include "rnn/rnn_layer.h"

namespace core {

// One step of a forward pass. No number is used twice, and 0 is the start of a sequence.
struct StepOfPass {
    uint64_t number, previous, rows;
};

class SequenceState : public State {
public:
    // Whether this layer may read it in this command buffer.
    void require_from(const RecurrentLayer &layer, Commands &commands, const Name &name) const;

    const Native native;
    const StepOfPass step;

protected:
    SequenceState(const char *name, const RecurrentLayer &layer, Commands &maker, Native object,
                  const StepOfPass &its_step, bool is_temporary);

private:
    uint64_t layer_id_;
    Ref<Submission> maker_;
};

class TrainingState final : public SequenceState {
public:
    static constexpr const char *noun = "an MPSRNNMatrixTrainingState";

    TrainingState(const RecurrentLayer &layer, Commands &maker, Native object, const StepOfPass &its_step,
                  Ref<const Marks> its_weights, Mark its_source);
    uint64_t resource_size() const override;

    const Ref<const Marks> weights;
    const Mark source;
};

class RecurrentState final : public SequenceState {
public:
    static constexpr const char *noun = "an MPSRNNRecurrentMatrixState";

    RecurrentState(const RecurrentLayer &layer, Commands &maker, Native object, const StepOfPass &its_step,
                   bool of_gradients);
    Value get(mpsnn_property property) override;
    void add_to(Footprint &footprint, const char *name) const;

    const bool holds_gradients;

private:
    std::vector<Ref<Matrix>> outputs_, cells_; // by layer
};

} // namespace core
