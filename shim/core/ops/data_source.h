// Data sources, which supply the values of a convolution or a normalization. The core loads and checks the
// values, so no back end ever calls a user's `load`.
#pragma once

#include "base/object.h"
#include "ops/weights.h"

#include <array>
#include <functional>

namespace core {

class ParameterState;
class Trainer;

class DataSource final : public Object {
public:
    static constexpr const char *expected_type = "a data source";

    DataSource(Ref<const LoadedWeights> stored, const mpsnn_data_source_callbacks &given);
    DataSource(Ref<const LoadedWeights> stored, const mpsnn_normalization_callbacks &given);
    ~DataSource() override;
    // Drops the lock while the callbacks run. `adjust` may change a convolution's values before the checks.
    Ref<const LoadedWeights> load(const std::function<void(mpsnn_weights &)> &adjust = nullptr) const;
    // The MPSNN_UPDATES_ bits for which the source has callbacks or a trainer in this training style.
    uint32_t updates(uint32_t training_style) const;
    // The style that really applies. A shared source with no CPU callbacks falls back to updates on the GPU.
    uint32_t style_for(uint32_t training_style) const;
    bool is_shared() const { return generation > 0; }
    bool has_load_callback() const { return !stored_; }
    void require_kind(bool of_normalization, const char *name) const;

    const bool is_normalization;
    // Only one of the two structs is used, and the other is all zeros.
    const mpsnn_data_source_callbacks callbacks{};
    const mpsnn_normalization_callbacks normalization_callbacks{};
    // The states from the latest mpsnn_data_source_share(), indexed by pair, and the number of such calls.
    std::array<Ref<ParameterState>, 2> shared;
    uint64_t generation = 0;
    // From mpsnn_data_source_train().
    Ref<Trainer> trainer;
    uint32_t trained_pairs = 0;

private:
    Ref<const LoadedWeights> current_stored() const;

    // Null if the values come from a load callback.
    Ref<const LoadedWeights> stored_;
};

} // namespace core
