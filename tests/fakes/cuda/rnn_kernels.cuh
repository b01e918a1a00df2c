// Plain loops in place of engine/cuda/native/rnn_kernels.cuh.
#pragma once

#include "cuda/rnn/cells.cuh"

namespace engine::cuda {

template <bool is_gradient>
void run_unit(const RnnPass<is_gradient> &pass, const Phase &phase, const StepRows &now,
              const StepRows &previous, size_t row, size_t unit) {
    float sums[max_sums] = {};
    for (size_t sum = 0; sum < phase.sum_count; sum++)
        for (size_t i = phase.starts[sum]; i < phase.starts[sum + 1]; i++) {
            const Phase::Matmul &matmul = phase.matmuls[i];
            const StepRows &from = matmul.reads_previous ? previous : now;
            const float *weights =
                pass.matrices +
                (unit / slice_units * pass.schedule.matrix_count + matmul.matrix) * pass.slice_floats() +
                unit % slice_units;
            for (size_t term = 0; row < from.rows && term < pass.units; term++)
                sums[sum] += from.at(matmul.plane, row, pass.pitch)[term] * weights[term * slice_units];
        }
    auto state = pass.fetch(pass.schedule, phase, now, row, unit);
    state.carried = pass.carried(pass.schedule, previous, row, unit);
    pass.advance(phase, unit, state, sums);
    pass.store(pass.schedule, phase, now, row, unit, state);
}

template <bool is_gradient>
void run_rnn_pass(const CellStructure &, const RnnPass<is_gradient> &pass) {
    launch(1, [=] {
        for (size_t step = 0; step < pass.step_count; step++)
            for (size_t phase = 0; phase < pass.schedule.phase_count; phase++)
                for (size_t i = pass.steps[step + 1].rows * pass.units; i-- > 0;)
                    run_unit(pass, pass.schedule.phases[phase], pass.steps[step + 1], pass.steps[step],
                             i / pass.units, i % pass.units);
    });
}

} // namespace engine::cuda
