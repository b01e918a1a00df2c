// Splits the steps of an RNN pass among threads, either by units or by sequences.
#include "cpu/rnn/sequence.h"

#include "cpu/simd/isa.h"

#include <numeric>

namespace engine::cpu {
namespace {

// Splits the sequences into `count` bands with about equal numbers of steps, and returns where they start.
std::vector<size_t> even_bands(const std::vector<size_t> &rows, size_t most, size_t total, size_t count) {
    std::vector<size_t> ending_at(most + 1), starts{0};
    for (size_t each : rows)
        ending_at[each]++;
    for (size_t row = 0, done = 0, length = rows.size(); row < most; row++) {
        done += length -= ending_at[row];
        if (done * count >= total * starts.size())
            starts.push_back(row + 1);
    }
    return starts;
}

// The cycles that one thread takes for these rows and units of a step. Few rows wait for the weights.
double step_cycles(const Cell &cell, size_t rows, size_t units) {
    const size_t floats = cell.gates * round_up(units, isa().lanes) * cell.units;
    const double line_cycles = floats <= 192 * 1024 ? 2 : 8, lanes = static_cast<double>(isa().lanes);
    const double multiplying = 0.5 * static_cast<double>(rows * floats) / lanes,
                 reading = line_cycles * static_cast<double>(floats * ceil_div(rows, chunk_rows)) / 16;
    return std::max(multiplying, reading) + 16 * static_cast<double>(rows * cell.gates * units) / lanes;
}

// Threads that share a step, each with some of its rows and `width` of its units.
struct Team {
    size_t bands, width;
    double cycles;
};

Team quickest_team(const Cell &cell, size_t rows, size_t barriers) {
    const size_t threads = thread_count();
    Team best{std::min(rows, threads), cell.units, step_cycles(cell, ceil_div(rows, threads), cell.units)};
    for (size_t parts = 2; parts <= threads; parts++) {
        const size_t width = round_up(ceil_div(cell.units, parts), isa().panel),
                     used = ceil_div(cell.units, width);
        const size_t bands = std::min(ceil_div(rows, tile_rows), threads / used);
        const double barrier_cycles = 2000 + 400 * static_cast<double>(bands * used);
        const double cycles =
            step_cycles(cell, ceil_div(rows, bands), width) + static_cast<double>(barriers) * barrier_cycles;
        if (used > 1 && cycles < best.cycles)
            best = {bands, width, cycles};
    }
    return best;
}

} // namespace

void prefetch_record(const PlaneBuffer &records, size_t record, Range some_rows, Range units,
                     PrefetchList &list) {
    // Smaller buffers stay in cache.
    if (records.planes() * records.plane_floats < 256 * 1024 || record >= records.count())
        return;
    for (size_t plane = 0; plane < records.planes(); plane++)
        for (size_t row = some_rows.begin; row < std::min(some_rows.end, records.rows(record)); row++)
            list.add(records.at(record, plane, row) + units.begin, units.size());
}

MatrixView concatenate_rows(const std::vector<MatrixView> &chunks, size_t columns, Recycler &recycler) {
    if (const MatrixView whole = contiguous_view(chunks, columns))
        return whole.allocate();

    std::vector<const float *> rows;
    for (const MatrixView &chunk : chunks)
        for (size_t row = 0; row < chunk.rows; row++)
            rows.push_back(chunk.at(row));
    const MatrixView all{recycler.take(rows.size() * columns), 0, rows.size(), columns,
                         columns * sizeof(float)};
    parallel_ranges(all.rows, columns / 4, [&](size_t row, size_t end) {
        for (; row < end; row++)
            rows[row] ? std::copy_n(rows[row], columns, all.at(row))
                      : std::fill_n(all.at(row), columns, 0.0f);
    });
    return all;
}

void run_stages(const Cell &cell, const std::vector<size_t> &rows, size_t stages, bool fuses_stages,
                const StageBody &body) {
    const size_t most = *std::max_element(rows.begin(), rows.end()), threads = thread_count();
    const size_t total = std::accumulate(rows.begin(), rows.end(), size_t{0});
    const size_t work_per_row = cell.gates * cell.units * (cell.units + 32), min_task_work = 100'000;

    // With few sequences and large matrices, threads split the units too, and synchronize after every stage.
    const size_t together = fuses_stages ? stages : 1;
    if (const Team team = quickest_team(cell, std::max<size_t>(most, 1), stages / together);
        team.width < cell.units) {
        const size_t parts = ceil_div(cell.units, team.width);
        for (size_t step = 0; step < rows.size(); step++) {
            const size_t height = ceil_div(rows[step], team.bands);
            for (size_t first = 0; height > 0 && first < stages; first += together)
                parallel_tasks(ceil_div(rows[step], height) * parts, [&](size_t task, float *) {
                    for (size_t stage = first; stage < first + together; stage++)
                        body(step, stage, chunk_range(task / parts, height, rows[step]),
                             chunk_range(task % parts, team.width, cell.units));
                });
        }
        return;
    }

    // Otherwise each thread runs some sequences from start to end, with no synchronization.
    const size_t wanted = threads * std::max<size_t>(1, most / (chunk_rows * threads));
    const auto starts =
        even_bands(rows, most, total, std::clamp<size_t>(total * work_per_row / min_task_work, 1, wanted));
    parallel_tasks(starts.size() - 1, [&](size_t band, float *) {
        for (size_t step = 0; step < rows.size(); step++)
            for (size_t stage = 0; stage < stages && starts[band] < rows[step]; stage++)
                body(step, stage, {starts[band], std::min(starts[band + 1], rows[step])}, {0, cell.units});
    });
}

} // namespace engine::cpu
