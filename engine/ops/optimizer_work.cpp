#include "ops/optimizer_work.h"

#include "runtime/device.h"

namespace engine {
namespace {

size_t end_of(const MatrixView &r) {
    return r.offset + (r.rows - 1) * r.row_bytes + r.columns * sizeof(float);
}

bool overlap(const MatrixView &a, const MatrixView &b) {
    return a.memory == b.memory && a.offset < end_of(b) && b.offset < end_of(a);
}

// Whether it has exactly the floats of a single row, in their order.
bool matches(const MatrixView &r, const MatrixView &row) {
    return r.memory == row.memory && r.offset == row.offset && r.rows * r.columns == row.columns &&
           end_of(r) == end_of(row);
}

template <class Test>
bool any_operand(const OptimizerWork &w, const Test &test) {
    return test(w.gradient) || test(w.values) || test(w.momentum) || test(w.velocity) ||
           test(w.maximum_velocity) || test(w.result);
}

} // namespace

bool OptimizerWork::writes_exactly(const MatrixView &row) const { return matches(result, row); }

bool OptimizerWork::touches(const MatrixView &rows) const {
    return any_operand(*this, [&](const MatrixView &r) { return overlap(r, rows); }) ||
           std::any_of(copies.begin(), copies.end(), [&](const Copy &c) { return c.memory == rows.memory; });
}

OptimizerWork::OptimizerWork(const mpsnn_optimizer &parameters, const mpsnn_optimizer_operands &o)
    : settings(parameters), gradient(MatrixView::of(o.gradient)), values(MatrixView::of(o.values)),
      momentum(MatrixView::of(o.momentum)), velocity(MatrixView::of(o.velocity)),
      maximum_velocity(MatrixView::of(o.maximum_velocity)), result(MatrixView::of(o.result)) {}

void OptimizerWork::operator()() const { Device::current().optimize(*this); }

bool copy_in_optimizer(std::vector<Command> &commands, size_t first, const MatrixView &weights,
                       const std::vector<OptimizerWork::Copy> &copies) {
    const auto is_in_a_copy = [&](const MatrixView &r) {
        return std::any_of(copies.begin(), copies.end(), [&](const auto &c) { return c.memory == r.memory; });
    };
    for (size_t i = commands.size(); i-- > first;) {
        OptimizerWork *step = commands[i].run.target<OptimizerWork>();
        if (!step || !step->copies.empty())
            return false;
        if (step->writes_exactly(weights)) {
            // An operand that is a whole copy is safe, since each stretch is used before it is replaced.
            const auto is_shifted = [&](const MatrixView &r) {
                return is_in_a_copy(r) && !matches(r, {r.memory, 0, 1, weights.columns, weights.row_bytes});
            };
            if (any_operand(*step, is_shifted))
                return false;
            step->copies = copies;
            return true;
        }
        if (step->touches(weights) || any_operand(*step, is_in_a_copy))
            return false;
    }
    return false;
}

} // namespace engine
