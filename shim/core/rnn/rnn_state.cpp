// Training states and recurrent states: their checks, and the matrices that they expose.
#include "rnn/rnn_state.h"

namespace core {

SequenceState::SequenceState(const char *name, const RecurrentLayer &layer, CommandBuffer &producer,
                             Native object, const TimeStep &its_step, bool is_temporary)
    : State(name, layer.device), native(std::move(object)), step(its_step), layer_id_(layer.id),
      producer_(producer.submission) {
    producer.keep(native);
    if (is_temporary) {
        read_count = ReadCount::create(producer.scope);
        read_count->attach(native, nullptr);
    }
}

void SequenceState::require_from(const RecurrentLayer &layer, CommandBuffer &commands,
                                 const ArgumentName &name) const {
    require(layer_id_ == layer.id, name,
            " comes from another layer; a layer, and a copy of it too, takes only its own");
    require_usable(commands, name.c_str());
    require_state(producer_->stage() != Submission::Stage::Discarded && !producer_->has_failed(), name,
                  " comes from a command buffer that ", producer_->has_failed() ? "failed" : "was discarded",
                  "; encode the pass that makes it again");
    if (producer_ != commands.submission && producer_->stage() == Submission::Stage::Open)
        commands.commit_checks.emplace_back([producer = producer_, name](const CommandBuffer &) {
            require_state(producer->stage() >= Submission::Stage::Committed, name,
                          " comes from a command buffer that is not committed; commit that one before this");
        });
}

TrainingState::TrainingState(const RecurrentLayer &layer, CommandBuffer &producer, Native object,
                             const TimeStep &its_step, Ref<const MatrixVersions> its_weights,
                             MatrixVersion its_source)
    : SequenceState("MPSRNNMatrixTrainingState", layer, producer, std::move(object), its_step,
                    layer.training_states_are_temporary),
      weights(std::move(its_weights)), source(std::move(its_source)) {}

uint64_t TrainingState::resource_size() const {
    uint64_t length = 0;
    check(backend().state_size(native.get(), &length));
    return length;
}

RecurrentState::RecurrentState(const RecurrentLayer &layer, CommandBuffer &producer, Native object,
                               const TimeStep &its_step, bool is_of_gradients)
    : SequenceState("MPSRNNRecurrentMatrixState", layer, producer, std::move(object), its_step,
                    layer.outputs_are_temporary),
      holds_gradients(is_of_gradients) {
    for (size_t index = 0; index < layer.cells.size(); index++) {
        mpsnn_backend_matrix output{}, cell{};
        const mpsnn_status status = backend().rnn_state_matrices(native.get(), index, &output, &cell);
        std::optional<BackendMatrix> made[2];
        take_each(2, [&](size_t i) { made[i].emplace(i == 0 ? output : cell); });
        check(status);
        for (const Ref<Matrix> &matrix : {outputs_.emplace_back(made[0]->matrix(device, read_count)),
                                          cells_.emplace_back(made[1]->matrix(device, read_count))})
            if (matrix) {
                matrix->buffer->storage->written_by(producer);
                parts.push_back(matrix->buffer);
            }
    }
}

Value RecurrentState::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_RECURRENT_OUTPUT_MATRICES: return outputs_;
    case MPSNN_PROPERTY_MEMORY_CELL_MATRICES: return cells_;
    default: return State::get(property);
    }
}

void RecurrentState::add_to(MemoryAccesses &accesses, const char *name) const {
    for (const auto *matrices : {&outputs_, &cells_})
        for (const Ref<Matrix> &matrix : *matrices)
            if (matrix)
                MatrixRegion(matrix, name).add_to(accesses, MemoryAccesses::Read);
}

} // namespace core
