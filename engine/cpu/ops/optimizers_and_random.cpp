// The optimizer step and the random fill, which both work on the rows of a matrix or a vector.
#include "cpu/kernels.h"
#include "cpu/simd/isa.h"
#include "formulas/random.h"

namespace engine::cpu {
namespace {

// Calls body(row, column, count) in parallel, on runs of elements that cover the matrix.
template <class Body>
void for_runs(const MatrixView &shape, size_t cost, const Body &body) {
    parallel_ranges(shape.rows * shape.columns, cost, [&](size_t at, size_t end) {
        if (shape.rows == 1)
            return body(0, at, end - at);
        for (size_t count = 0; at < end; at += count) {
            count = std::min(end - at, shape.columns - at % shape.columns);
            body(at / shape.columns, at % shape.columns, count);
        }
    });
}

} // namespace

void optimize(const OptimizerWork &r) {
    for (const MatrixView *rows :
         {&r.gradient, &r.values, &r.momentum, &r.velocity, &r.maximum_velocity, &r.result})
        rows->allocate();
    for (const auto &copy : r.copies)
        if (copy.memory)
            copy.memory->floats_to_overwrite();
    const OptimizerStep step = optimizer_step(r.settings, !!r.momentum.memory, !!r.maximum_velocity.memory);
    for_runs(r.gradient, 1, [&](size_t row, size_t column, size_t count) {
        isa().optimize(step, r.gradient.at(row, column), r.values.at(row, column), r.momentum.at(row, column),
                       r.velocity.at(row, column), r.maximum_velocity.at(row, column),
                       r.result.at(row, column), count);
        for (const auto &[memory, format] : r.copies)
            if (memory)
                copy_rounded(r.result.at(row, column), memory->floats() + row * r.result.columns + column,
                             count, format);
    });
}

void fill_random(const mpsnn_random &settings, const MatrixView &destination) {
    destination.allocate();
    const Distribution draw(settings);
    for_runs(destination, 8, [&](size_t row, size_t column, size_t count) {
        float *out = destination.at(row, column);
        PhiloxBlock words{};
        for (size_t i = 0, index = row * destination.columns + column; i < count; i++, index++) {
            if (i == 0 || index % 4 == 0)
                words = words_of(settings, index);
            const uint32_t word = words[index % 4];
            const uint32_t bits = settings.data_type == MPSNN_DATA_TYPE_FLOAT32 ? bits_of(draw(word)) : word;
            std::memcpy(out + i, &bits, sizeof bits);
        }
    });
}

} // namespace engine::cpu
