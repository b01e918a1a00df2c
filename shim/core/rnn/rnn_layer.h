// The recurrent inference and training layers. rnn_encode.cpp encodes their passes, and rnn_weights.cpp
// handles weight lists: the matrices in which a training layer's weights, or their gradients, are stored.
#pragma once

#include "resources/matrix_region.h"
#include "rnn/rnn_cell.h"
#include "runtime/kernel.h"

namespace core {

class RecurrentLayer final : public Kernel {
public:
    static constexpr const char *expected_type = "a recurrent layer";
    static constexpr const char *inference = "MPSRNNMatrixInferenceLayer",
                                *training = "MPSRNNMatrixTrainingLayer";

    // Creates a training layer if `weights` is not null, and fills `weights` with its weight list.
    RecurrentLayer(const Ref<Device> &owner, std::vector<LoadedCell> its_cells,
                   std::vector<Ref<Matrix>> *weights);
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    // Reloads an inference layer whose shared data sources have changed. This may drop the lock.
    void refresh_weights();
    void require_training() const;
    // The output channels of the whole stack, or of the layers of one direction.
    uint64_t output_channels(std::optional<uint32_t> direction) const;
    // Checks a weight list. Weights must have the layer's data types. Gradients may have either float type.
    std::vector<MatrixRegion> find_weight_list(const mpsnn_matrix *handles, size_t count, bool is_weights,
                                               const CommandBuffer &commands, const char *name) const;

    const uint64_t id;
    const bool is_training;
    std::vector<LoadedCell> cells;
    std::vector<mpsnn_matrix_descriptor> layout; // the shape of each matrix in a weight list
    bool stores_all_states = false, outputs_are_temporary = false, training_states_are_temporary = false,
         accumulates = false;
    uint32_t combine_mode = MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_NONE;
    MatrixVersions latest_sources; // the inputs of the last forward pass

private:
    bool *flag(mpsnn_property property);
};

// call() for a function on a recurrent layer. It calls body(layer).
template <class Body>
mpsnn_status call_layer(mpsnn_kernel handle, Body body) {
    return call("MPSKernel", [&] {
        const auto layer = find<RecurrentLayer>(handle, "layer");
        const ErrorContext error_context(layer->class_name);
        layer->refresh_weights();
        body(*layer);
    });
}

// Takes ownership of a matrix that a back end returned, even if the back end's call then failed.
struct BackendMatrix {
    explicit BackendMatrix(const mpsnn_backend_matrix &given)
        : made(given), buffer(adopt(given.view.buffer)) {}
    // Null if there is no matrix. The buffer has the read count, so reading the matrix does not decrement it.
    Ref<Matrix> matrix(const Ref<Device> &device, const Ref<ReadCount> &read_count = nullptr) const;

    mpsnn_backend_matrix made;
    Native buffer;
};

} // namespace core
