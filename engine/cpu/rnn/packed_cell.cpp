// Packs an RNN cell's weights into GEMM panels, and multiplies by them.
#include "cpu/rnn/packed_cell.h"

#include "cpu/ops/matrix_kernels.h"
#include "cpu/simd/isa.h"

namespace engine::cpu {
namespace {

constexpr size_t chunk_depth = 320;

// The offsets 0, step, 2 * step and so on.
template <size_t count>
constexpr std::array<ptrdiff_t, count> steps_of(size_t step, size_t wanted = count) {
    std::array<ptrdiff_t, count> offsets{};
    for (size_t i = 0; i < wanted; i++)
        offsets[i] = static_cast<ptrdiff_t>(i * step);
    return offsets;
}

} // namespace

PackedCell::PackedCell(const Cell &cell, const CellWeights &weights, bool for_gradient, Recycler &recycler)
    : weights_(weights) {
    struct Job {
        MatrixView source;
        Matrix *matrix;
        size_t columns, start;
    };
    std::vector<Job> jobs;
    size_t floats = 0, widest = 0;
    cell.for_each_part([&](size_t gate, size_t part) {
        const MatrixView &given = weights[gate][part].allocate();
        if (part == MPSNN_BIAS_TERMS || (part == MPSNN_MEMORY_WEIGHTS && cell.is_diagonal)) {
            (part == MPSNN_BIAS_TERMS ? biases : diagonals)[gate] = given.at(0);
            return;
        }
        Matrix &matrix = matrices_[gate][part];
        matrix.depth = for_gradient ? given.rows : given.columns;
        const size_t columns = for_gradient ? given.columns : given.rows;
        jobs.push_back({as_floats(given), &matrix, columns, floats});
        floats += matrix.depth * round_up(columns, isa().lanes);
        widest = std::max(widest, columns);
    });
    memory_ = recycler.take(floats);
    for (const Job &job : jobs)
        job.matrix->panels = memory_->floats() + job.start;

    constexpr size_t width = 64;
    const size_t across = ceil_div(widest, width);
    parallel_ranges(jobs.size() * across, width * cell.units, [&](size_t task, size_t end) {
        for (; task < end; task++) {
            const Job &job = jobs[task / across];
            const size_t left = task % across * width, depth = job.matrix->depth;
            const size_t down = for_gradient ? job.source.stride() : 1,
                         right = for_gradient ? 1 : job.source.stride();
            const auto rows = steps_of<chunk_depth>(down);
            const auto columns = steps_of<width>(right);
            // Pack each panel separately, because the offsets of its later rows depend on its width.
            for (size_t j = left; j < std::min(left + width, job.columns); j += isa().panel)
                for (size_t top = 0, count = std::min(isa().panel, job.columns - j); top < depth;
                     top += chunk_depth)
                    isa().pack({job.source.at(0) + top * down + j * right, rows.data(), columns.data(),
                                std::min(chunk_depth, depth - top), count, for_gradient ? count : 1, 0},
                               job.matrix->panels + j * depth + top * round_up(count, isa().lanes), depth);
        }
    });
}

void PackedCell::add_gemm(size_t gate, size_t part, const float *a, size_t a_stride, size_t rows,
                          Range columns, float *sums, size_t stride, Prefetches &prefetches) const {
    static constexpr auto consecutive = steps_of<chunk_depth>(1);
    const Matrix &b = matrices_[gate][part];
    if (!b.panels)
        return;
    const auto offsets = steps_of<chunk_rows>(a_stride, std::min(rows, chunk_rows));
    const size_t step = ceil_div(b.depth, ceil_div(b.depth, chunk_depth));
    for (size_t top = 0; top < rows; top += chunk_rows)
        for (size_t k = 0; k < b.depth; k += step) {
            const size_t count = std::min(step, b.depth - k);
            isa().gemm_packed({a + top * a_stride + k, offsets.data(), consecutive.data(),
                               std::min(chunk_rows, rows - top), count, count, 0},
                              b.panels + columns.begin * b.depth, b.depth, k, columns.size(),
                              sums + top * stride, stride, true, prefetches, nullptr);
        }
}

} // namespace engine::cpu
