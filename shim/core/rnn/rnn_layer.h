// The two recurrent layers. Their sets of weights are in rnn_weights.cpp, and their passes in rnn_encode.cpp.
#pragma once

#include "resources/matrix_window.h"
#include "rnn/rnn_cell.h"
#include "runtime/kernel.h"

namespace core {

class RecurrentLayer final : public Kernel {
public:
    static constexpr const char *expected_type = "a recurrent layer";
    static constexpr const char *inference = "MPSRNNMatrixInferenceLayer",
                                *training = "MPSRNNMatrixTrainingLayer";

    // A training layer if `weights` is given, which then receives its set.
    RecurrentLayer(const Ref<Device> &owner, std::vector<LoadedCell> its_cells,
                   std::vector<Ref<Matrix>> *weights);
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    // An inference layer follows its shared data sources. It may drop the lock.
    void refresh_weights();
    void require_training() const;
    // The channels that come out of the whole stack, or out of the layers of one direction.
    uint64_t width_of_chain(std::optional<uint32_t> direction) const;
    // A set of this layer. With `is_weights` it must have the weights' types, and else any of floats.
    std::vector<MatrixWindow> find_weight_list(const mpsnn_matrix *handles, size_t count, bool is_weights,
                                               const CommandBuffer &commands, const char *name) const;

    const uint64_t id;
    const bool trains;
    std::vector<LoadedCell> cells;
    std::vector<mpsnn_matrix_descriptor> layout; // of a set of weights
    bool stores_all = false, outputs_are_temporary = false, training_states_are_temporary = false,
         accumulates = false;
    uint32_t combine_mode = MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_NONE;
    MatrixVersions latest_sources; // of its last forward pass

private:
    bool *flag(mpsnn_property property);
};

// The guard of a call on a layer, which calls body(layer).
template <class Body>
mpsnn_status call_layer(mpsnn_kernel handle, Body body) {
    return call("MPSKernel", [&] {
        const auto layer = find<RecurrentLayer>(handle, "layer");
        const ErrorContext error_context(layer->class_name);
        layer->refresh_weights();
        body(*layer);
    });
}

// Owns what a back end has handed over, even if its call then failed.
struct BackendMatrix {
    explicit BackendMatrix(const mpsnn_backend_matrix &given)
        : made(given), buffer(adopt(given.view.buffer)) {}
    // Null if there is none. The buffer has the lease, so reading the matrix counts for nothing.
    Ref<Matrix> matrix(const Ref<Device> &device, const Ref<ReadCount> &read_count = nullptr) const;

    mpsnn_backend_matrix made;
    Native buffer;
};

} // namespace core
