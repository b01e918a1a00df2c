#include "api/import_work.h"

#include "ops/optimizer_work.h"

namespace engine {

ImportWork::ImportWork(std::shared_ptr<Layer> layer, uint32_t what, const mpsnn_weight_buffers &values,
                       std::vector<Piece> &earlier)
    : layer_(std::move(layer)), what_(what) {
    const size_t count = layer_->weights->float_count();
    first_ = Rows::of(mpsnn_rows{values.weights, values.weights_offset, 1, count, count * sizeof(float)});
    second_ = Rows::of(mpsnn_rows{values.biases, values.biases_offset, 1, 0, 0});
    // A normalization's few values are copied in place. So are a GPU's, where a launch may yet fail.
    if (layer_->mean || !first_ || layer_->weights->has_two_copies())
        return;
    weights_ = make_floats(count, Memory::When::Deferred);
    is_filled_ = fill_earlier(earlier);
}

// It looks back over work that is known to leave the values alone.
bool ImportWork::fill_earlier(std::vector<Piece> &earlier) {
    for (auto piece = earlier.rbegin(); piece != earlier.rend(); ++piece) {
        if (const ImportWork *other = piece->run.target<ImportWork>()) {
            const Rows &theirs = other->first_;
            if (!other->weights_ || theirs.memory != first_.memory || theirs.offset != first_.offset ||
                theirs.columns != first_.columns || other->layer_->rounding() != layer_->rounding())
                continue;
            weights_ = other->weights_;
            return true;
        }
        OptimizerWork *step = piece->run.target<OptimizerWork>();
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
        layer_->weights->become(weights_);
    }
    layer_->update(what_, first, second);
}

} // namespace engine
