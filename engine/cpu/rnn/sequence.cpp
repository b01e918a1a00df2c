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

    // With few sequences and large matrices, threads split the units and synchronize after every stage.
    const size_t cooperating_threads =
        std::min(threads, std::max<size_t>(most, 4) * work_per_row / min_task_work);
    if (most < tile_rows * cooperating_threads && cooperating_threads > 1) {
        const size_t width = round_up(ceil_div(cell.units, cooperating_threads), isa().panel),
                     together = fuses_stages ? stages : 1;
        for (size_t step = 0; step < rows.size(); step++)
            for (size_t first = 0; first < stages; first += together)
                parallel_tasks(ceil_div(cell.units, width), [&](size_t task, float *) {
                    for (size_t stage = first; stage < first + together; stage++)
                        body(step, stage, {0, rows[step]}, chunk_range(task, width, cell.units));
                });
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
