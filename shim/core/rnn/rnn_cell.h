// One recurrent descriptor, checked, with the weights of its data sources loaded.
#pragma once

#include "ops/shared_weights.h"
#include "rnn_layout.h"

namespace core {

class LoadedCell {
public:
    // Drops the lock while the sources load. Messages start with `error_context`.
    LoadedCell(const mpsnn_rnn_descriptor &given, const std::string &error_context);

    // Whether a shared source has changed since it was loaded.
    bool is_stale() const;
    // Reloads the shared sources that have changed. This drops the lock.
    void refresh(const std::string &error_context);

    mpsnn_rnn_cell for_backend() const;
    // The descriptor has handles of new data sources, which the caller must release.
    mpsnn_rnn_descriptor describe() const;
    // Fails unless the cell has that matrix.
    mpsnn_cell_part part(uint32_t matrix_id) const;

    mpsnn_rnn_descriptor settings{}; // normalized as mpsnn_rnn_cell requires

private:
    struct SharedSource {
        Ref<DataSource> source;
        size_t gate, part;
        WeightsCopy copy;
    };

    void load(const DataSource &source, size_t gate, size_t part, const std::string &error_context);

    std::vector<SharedSource> shared_;
    Ref<const LoadedWeights> sources_[4][MPSNN_GATE_SOURCE_COUNT];
};

} // namespace core
