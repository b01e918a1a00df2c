#include "cpu/sequence.h"

#include "cpu/isa.h"

#include <numeric>

namespace engine::cpu {
namespace {

size_t tape_planes(const Cell &cell) {
    if (cell.kind == MPSNN_CELL_GRU)
        return cell.has_full_memory(CandidateGate) ? gru::Planes : gru::Update;
    return cell.kind == MPSNN_CELL_LSTM ? lstm::Planes : 2;
}

std::vector<size_t> tape_rows(const Carried &initial, const Rows *sources, size_t steps) {
    std::vector<size_t> rows{std::min(initial.output.rows, sources[0].rows)};
    for (size_t step = 0; step < steps; step++)
        rows.push_back(sources[step].rows);
    return rows;
}

// Where `count` bands of sequences start, so that each has about as many steps to do.
std::vector<size_t> even_bands(const std::vector<size_t> &rows, size_t most, size_t total, size_t count) {
    std::vector<size_t> ending(most + 1), starts{0};
    for (size_t each : rows)
        ending[each]++;
    for (size_t row = 0, done = 0, length = rows.size(); row < most; row++) {
        done += length -= ending[row];
        if (done * count >= total * starts.size())
            starts.push_back(row + 1);
    }
    return starts;
}

} // namespace

Records::Records(const std::vector<size_t> &rows_of_each, size_t units, size_t planes)
    : pitch(round_up(units, isa().lanes)), starts_(rows_of_each.size() + 1), units_(units), planes_(planes) {
    std::partial_sum(rows_of_each.begin(), rows_of_each.end(), starts_.begin() + 1);
    // The skew keeps the same row of different planes out of the same set of a cache.
    plane_floats = round_up(starts_.back() * pitch, 1024) + 80;
}

Rows Records::part(Range records, size_t plane) const {
    return {memory_, (plane * plane_floats + starts_[records.begin] * pitch) * sizeof(float),
            starts_[records.end] - starts_[records.begin], units_, pitch * sizeof(float)};
}

void Records::foresee(size_t record, Range some_rows, Range units, ErrandList &list) const {
    // Smaller ones stay in cache.
    if (planes_ * plane_floats < 256 * 1024 || record >= count())
        return;
    for (size_t plane = 0; plane < planes_; plane++)
        for (size_t row = some_rows.begin; row < std::min(some_rows.end, rows(record)); row++)
            list.add(at(record, plane, row) + units.begin, units.size());
}

Tape::Tape(const Cell &cell, const Carried &initial, const Rows *sources, size_t steps)
    : Records(tape_rows(initial, sources, steps), cell.units, tape_planes(cell)) {}

Carried Tape::after(const Cell &cell, size_t step) const {
    return {part(step + 1, cell.gates), cell.kind == MPSNN_CELL_LSTM ? part(step + 1, lstm::Memory) : Rows{}};
}

Rows gather(const std::vector<Rows> &pieces, size_t columns, Recycler &recycler) {
    Rows joined = pieces.empty() ? Rows{} : pieces[0].leading(0, columns);
    for (const Rows &piece : pieces)
        if (piece.rows > 0 && (piece.memory != joined.memory || piece.row_bytes != joined.row_bytes ||
                               piece.offset != joined.offset + joined.rows * joined.row_bytes))
            joined.memory = nullptr;
        else
            joined.rows += piece.rows;
    if (joined.memory)
        return joined.allocate();

    std::vector<const float *> rows;
    for (const Rows &piece : pieces)
        for (size_t row = 0; row < piece.rows; row++)
            rows.push_back(piece.at(row));
    const Rows all{recycler.take(rows.size() * columns), 0, rows.size(), columns, columns * sizeof(float)};
    parallel_ranges(all.rows, columns / 4, [&](size_t row, size_t end) {
        for (; row < end; row++)
            rows[row] ? std::copy_n(rows[row], columns, all.at(row))
                      : std::fill_n(all.at(row), columns, 0.0f);
    });
    return all;
}

void run_stages(const Cell &cell, const std::vector<size_t> &rows, size_t stages, bool joined,
                const StageBody &body) {
    const size_t most = *std::max_element(rows.begin(), rows.end()), threads = thread_count();
    const size_t total = std::accumulate(rows.begin(), rows.end(), size_t{0});
    const size_t work_of_a_row = cell.gates * cell.units * (cell.units + 32), worth_a_task = 100'000;

    // With few sequences and large matrices, threads share the units and meet after every stage.
    const size_t sharers = std::min(threads, std::max<size_t>(most, 4) * work_of_a_row / worth_a_task);
    if (most < tile_rows * sharers && sharers > 1) {
        const size_t width = round_up(pieces(cell.units, sharers), isa().panel),
                     together = joined ? stages : 1;
        for (size_t step = 0; step < rows.size(); step++)
            for (size_t first = 0; first < stages; first += together)
                parallel_tasks(pieces(cell.units, width), [&](size_t task, float *) {
                    for (size_t stage = first; stage < first + together; stage++)
                        body(step, stage, {0, rows[step]}, piece_of(task, width, cell.units));
                });
        return;
    }

    // Otherwise each takes some sequences from start to end, and they never meet.
    const size_t wanted = threads * std::max<size_t>(1, most / (piece_rows * threads));
    const auto starts =
        even_bands(rows, most, total, std::clamp<size_t>(total * work_of_a_row / worth_a_task, 1, wanted));
    parallel_tasks(starts.size() - 1, [&](size_t band, float *) {
        for (size_t step = 0; step < rows.size(); step++)
            for (size_t stage = 0; stage < stages && starts[band] < rows[step]; stage++)
                body(step, stage, {starts[band], std::min(starts[band + 1], rows[step])}, {0, cell.units});
    });
}

} // namespace engine::cpu
