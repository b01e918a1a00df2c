// One recurrent descriptor, checked, with its data sources read.
#pragma once

#include "ops/shared_weights.h"
#include "rnn_layout.h"

namespace core {

class LoadedCell {
public:
    // Drops the lock while the sources load. Messages start with `subject`.
    LoadedCell(const mpsnn_rnn_descriptor &given, const std::string &subject);

    // Whether a shared source has changed since it was loaded.
    bool is_stale() const;
    // Loads those sources again. It drops the lock.
    void refresh(const std::string &subject);

    mpsnn_rnn_cell for_backend() const;
    // With handles of new data sources, which the caller must release.
    mpsnn_rnn_descriptor describe() const;
    // Fails unless the cell has that matrix.
    mpsnn_cell_part part(uint32_t matrix_id) const;

    mpsnn_rnn_descriptor settings{}; // as in mpsnn_rnn_cell

private:
    struct Shared {
        Ref<DataSource> source;
        size_t gate, part;
        WeightsCopy copy;
    };

    void load(const DataSource &source, size_t gate, size_t part, const std::string &subject);

    std::vector<Shared> shared_;
    Ref<const LoadedLayer> sources_[4][MPSNN_GATE_SOURCE_COUNT];
};

} // namespace core
