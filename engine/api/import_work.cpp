#include "api/import_work.h"

#include "ops/optimizer_work.h"

namespace engine {

ImportWork::ImportWork(std::shared_ptr<LayerWeights> layer, uint32_t update_kind,
                       const mpsnn_weight_buffers &values, std::vector<Command> &earlier)
    : layer_(std::move(layer)), what_(update_kind) {
    const size_t count = layer_->weights->float_count();
    first_ =
        MatrixView::of(mpsnn_rows{values.weights, values.weights_offset, 1, count, count * sizeof(float)});
    second_ = MatrixView::of(mpsnn_rows{values.biases, values.biases_offset, 1, 0, 0});
    // A normalization's few values are copied in place. So are a GPU's, where a launch may yet fail.
    if (layer_->mean || !first_ || layer_->weights->has_two_copies())
        return;
    weights_ = make_floats(count, Memory::When::Deferred);
    is_filled_ = reuse_earlier_command(earlier);
}

// It looks back over work that is known to leave the values alone.
bool ImportWork::reuse_earlier_command(std::vector<Command> &earlier) {
    for (auto command = earlier.rbegin(); command != earlier.rend(); ++command) {
        if (const ImportWork *other = command->run.target<ImportWork>()) {
            const MatrixView &other_source = other->first_;
            if (!other->weights_ || other_source.memory != first_.memory ||
                other_source.offset != first_.offset || other_source.columns != first_.columns ||
                other->layer_->rounding() != layer_->rounding())
                continue;
            weights_ = other->weights_;
            return true;
        }
        OptimizerWork *step = command->run.target<OptimizerWork>();
        if (step && step->writes_exactly(first_) && step->copies.empty()) {
            step->copies.push_back({weights_, layer_->rounding()});
            return true;
        }
        if (!step || step->touches(first_))
            break;
    }
    return false;
}

void ImportWork::operator()() const {
    // What can fail comes first, so that the layer is changed whole or not at all.
    const float *first = is_filled_ ? nullptr : first_.at(0), *second = second_.at(0);
    if (weights_) {
        weights_->floats_to_overwrite();
        layer_->weights->alias(weights_);
    }
    layer_->update(what_, first, second);
}

} // namespace engine
