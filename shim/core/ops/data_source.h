// Data sources. The core reads and checks their values, so no back end ever calls a user's `load`.
#pragma once

#include "base/object.h"
#include "ops/weights.h"

#include <array>
#include <functional>

namespace core {

class ParameterState;

class DataSource final : public Object {
public:
    static constexpr const char *expected_type = "a data source";

    DataSource(Ref<const LoadedWeights> fixed, const mpsnn_data_source_callbacks &given);
    DataSource(Ref<const LoadedWeights> fixed, const mpsnn_normalization_callbacks &given);
    ~DataSource() override;
    // Drops the lock while the callbacks run. `adjust` may change a convolution's values before they are
    // checked.
    Ref<const LoadedWeights> load(const std::function<void(mpsnn_weights &)> &adjust = nullptr) const;
    // The MPSNN_UPDATES_ bits for which it has callbacks of that style.
    uint32_t updates(uint32_t training_style) const;
    // The style in which a node of this style trains it.
    uint32_t style_for(uint32_t training_style) const;
    bool is_shared() const { return generation > 0; }
    void require_kind(bool of_normalization, const char *name) const;

    const bool is_normalization;
    // Those of the other kind are zeros.
    const mpsnn_data_source_callbacks callbacks{};
    const mpsnn_normalization_callbacks normalization_callbacks{};
    // What mpsnn_data_source_share() was last given, by pair, and how often it has been called.
    std::array<Ref<ParameterState>, 2> shared;
    uint64_t generation = 0;

private:
    Ref<const LoadedWeights> fixed_;
};

} // namespace core
