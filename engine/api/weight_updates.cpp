// Finds the earlier optimizer step that a weight copy can be fused into, by checking which operands overlap.
#include "api/weight_updates.h"

#include "runtime/device.h"

namespace engine {
namespace {

size_t end_of(const MatrixView &r) {
    return r.offset + (r.rows - 1) * r.row_bytes + r.columns * sizeof(float);
}

bool overlap(const MatrixView &a, const MatrixView &b) {
    return a.memory == b.memory && a.offset < end_of(b) && b.offset < end_of(a);
}

// Whether `r` covers exactly the floats of `row`, in the same order.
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

bool OptimizerCommand::writes_exactly(const MatrixView &row) const { return matches(result, row); }

bool OptimizerCommand::touches(const MatrixView &rows) const {
    return any_operand(*this, [&](const MatrixView &r) { return overlap(r, rows); }) ||
           std::any_of(copies.begin(), copies.end(), [&](const Copy &c) { return c.memory == rows.memory; });
}

void OptimizerCommand::operator()() const {
    if (has_copies())
        profile_notes.fast_paths |= MPSNN_FAST_PATH_FUSED_WEIGHT_COPY;
    Device::current().optimize(*this);
}

bool copy_in_optimizer(std::vector<Command> &commands, size_t first, const MatrixView &weights,
                       const OptimizerWork::Copies &copies) {
    const auto is_in_a_copy = [&](const MatrixView &r) {
        return r && (r.memory == copies[0].memory || r.memory == copies[1].memory);
    };
    for (size_t i = commands.size(); i-- > first;) {
        auto *step = commands[i].run.target<OptimizerCommand>();
        if (!step || step->has_copies())
            return false;
        if (step->writes_exactly(weights)) {
            // An operand may be a whole copy, since each element is read before it is replaced.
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

ImportCommand::ImportCommand(std::shared_ptr<LayerWeights> layer, uint32_t update_kind,
                             const mpsnn_weight_buffers &values, std::vector<Command> &earlier)
    : layer_(std::move(layer)), update_kind_(update_kind) {
    const size_t count = layer_->weights->float_count();
    first_ = MatrixView::of_floats(values.weights, values.weights_offset, count);
    second_ = MatrixView::of_floats(values.biases, values.biases_offset);
    // Copy in place for a normalization, which has few values, and on a GPU, where a launch may still fail.
    if (layer_->mean || !first_ || layer_->weights->has_two_copies())
        return;
    weights_ = make_floats(count, Memory::When::Deferred);
    is_filled_ = reuse_earlier_command(earlier);
}

// Searches backwards past commands that cannot change the values, for one that can fill `weights_`.
bool ImportCommand::reuse_earlier_command(std::vector<Command> &earlier) {
    for (auto command = earlier.rbegin(); command != earlier.rend(); ++command) {
        if (const ImportCommand *other = command->run.target<ImportCommand>()) {
            const MatrixView &other_source = other->first_;
            if (!other->weights_ || other_source.memory != first_.memory ||
                other_source.offset != first_.offset || other_source.columns != first_.columns ||
                other->layer_->rounding() != layer_->rounding())
                continue;
            weights_ = other->weights_;
            return true;
        }
        auto *step = command->run.target<OptimizerCommand>();
        if (step && step->writes_exactly(first_) && !step->has_copies()) {
            step->copies[0] = {weights_, layer_->rounding()};
            return true;
        }
        if (!step || step->touches(first_))
            break;
    }
    return false;
}

void ImportCommand::operator()() const {
    // Do everything that can fail first, so that the layer changes completely or not at all.
    const float *first = is_filled_ ? nullptr : first_.at(0), *second = second_.at(0);
    if (weights_) {
        weights_->floats_to_overwrite();
        layer_->weights->alias(weights_);
    }
    layer_->update(update_kind_, first, second);
}

} // namespace engine
