// Plain loops in place of engine/cuda/native/phases.cuh.
#pragma once

#include "cuda/rnn/cells.cuh"

namespace engine::cuda {

template <bool is_gradient>
void run_unit(const SequencePass<is_gradient> &pass, const Phase &phase, const StepRows &now,
              const StepRows &neighbour, size_t row, size_t unit) {
    float sums[most_sums] = {};
    for (size_t sum = 0; sum < phase.sum_count; sum++)
        for (size_t i = phase.starts[sum]; i < phase.starts[sum + 1]; i++) {
            const Phase::Multiplied &product = phase.products[i];
            const StepRows &from = product.is_of_neighbour ? neighbour : now;
            const float *weights =
                pass.matrices +
                (unit / slice_units * pass.schedule.matrix_count + product.matrix) * pass.slice_floats() +
                unit % slice_units;
            for (size_t term = 0; row < from.rows && term < pass.units; term++)
                sums[sum] += from.at(product.plane, row, pass.pitch)[term] * weights[term * slice_units];
        }
    auto own = pass.fetch(pass.schedule, phase, now, row, unit);
    own.carried = pass.carried(pass.schedule, neighbour, row, unit);
    pass.advance(phase, unit, own, sums);
    pass.store(pass.schedule, phase, now, row, unit, own);
}

template <bool is_gradient>
void run_phases(const CellForm &, const SequencePass<is_gradient> &pass) {
    launch(1, [=] {
        for (size_t step = 0; step < pass.step_count; step++)
            for (size_t phase = 0; phase < pass.schedule.phase_count; phase++)
                for (size_t i = pass.steps[step + 1].rows * pass.units; i-- > 0;)
                    run_unit(pass, pass.schedule.phases[phase], pass.steps[step + 1], pass.steps[step],
                             i / pass.units, i % pass.units);
    });
}

} // namespace engine::cuda
