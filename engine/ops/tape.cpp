// The memory layout of an RNN tape.
#include "ops/tape.h"

#include "base/memory_device.h"

#include <numeric>

namespace engine {
namespace {

std::vector<size_t> tape_rows(const HiddenState &initial, const MatrixView *sources, size_t steps) {
    std::vector<size_t> rows{std::min(initial.output.rows, sources[0].rows)};
    for (size_t step = 0; step < steps; step++)
        rows.push_back(sources[step].rows);
    return rows;
}

} // namespace

PlaneBuffer::PlaneBuffer(const std::vector<size_t> &rows_of_each, size_t units, size_t planes)
    : pitch(round_up(units, MemoryDevice::current().lanes())), starts_(rows_of_each.size() + 1),
      units_(units), planes_(planes) {
    std::partial_sum(rows_of_each.begin(), rows_of_each.end(), starts_.begin() + 1);
    // The extra 80 floats keep the same row of different planes in different cache sets.
    plane_floats = round_up(starts_.back() * pitch, 1024) + 80;
}

MatrixView PlaneBuffer::part(Range records, size_t plane) const {
    return {memory_, (plane * plane_floats + starts_[records.begin] * pitch) * sizeof(float),
            starts_[records.end] - starts_[records.begin], units_, pitch * sizeof(float)};
}

Tape::Tape(const Cell &cell, const HiddenState &initial, const MatrixView *sources, size_t steps)
    : PlaneBuffer(tape_rows(initial, sources, steps), cell.units,
                  tape_planes(cell.kind, cell.has_full_memory(CandidateGate))) {}

void Tape::start(const Cell &cell, const HiddenState &initial, Recycler &recycler) {
    allocate(recycler);
    // The matrices are read at run time, so a user may overwrite them (docs/fidelity.md, recurrent-9).
    MemoryDevice::current().copy_rows(initial.output, part(0, cell.gates));
    if (initial.cell)
        MemoryDevice::current().copy_rows(initial.cell, part(0, lstm::Memory));
}

HiddenState Tape::after(const Cell &cell, size_t step) const {
    return {part(step + 1, cell.gates),
            cell.kind == MPSNN_CELL_LSTM ? part(step + 1, lstm::Memory) : MatrixView{}};
}

} // namespace engine
