#include "planner.h"

#include <map>
#include <set>
#include <tuple>

namespace engine {
namespace {

// Hands out stretches of an arena that grows as needed, taking the smallest gap that fits.
class Gaps {
public:
    size_t take(size_t length) {
        auto fit = by_length_.lower_bound({length, 0});
        if (fit == by_length_.end()) {
            size_t offset = end_;
            if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_)
                remove(offset = by_offset_.rbegin()->first);
            end_ = checked_product({offset + length});
            return offset;
        }
        const auto [found, offset] = *fit;
        remove(offset);
        if (found > length)
            add(offset + length, found - length);
        return offset;
    }

    void give_back(size_t offset, size_t length) {
        if (by_offset_.count(offset + length))
            length += remove(offset + length);
        auto before = by_offset_.lower_bound(offset);
        if (before != by_offset_.begin() && (--before, before->first + before->second == offset))
            length += remove(offset = before->first);
        add(offset, length);
    }

    size_t end() const { return end_; }

private:
    void add(size_t offset, size_t length) {
        by_offset_[offset] = length;
        by_length_.insert({length, offset});
    }

    size_t remove(size_t offset) {
        const size_t length = by_offset_.extract(offset).mapped();
        by_length_.erase({length, offset});
        return length;
    }

    std::map<size_t, size_t> by_offset_;
    std::set<std::pair<size_t, size_t>> by_length_;
    size_t end_ = 0;
};

// The operations that an output or a side effect depends on. Counts each image's readers, outputs included.
std::vector<Step> needed_steps(const Model &model, std::vector<uint32_t> &readers) {
    for (uint32_t image : model.outputs)
        readers[image]++;
    std::vector<Step> steps;
    std::vector<bool> state_is_read(model.ops.size());
    for (auto index = static_cast<uint32_t>(model.ops.size()); index-- > 0;) {
        const Op &op = model.ops[index];
        const bool is_read = readers[op.result] > 0;
        const bool writes_loss = op.family == MPSNN_FAMILY_LOSS || op.family == MPSNN_FAMILY_YOLO_LOSS;
        // No other state holds anything that its forward step computes.
        const bool writes_state =
            op.family == MPSNN_FAMILY_NORMALIZATION && (op.exports_state || state_is_read[index]);
        if (!is_read && !op.updates && !writes_loss && !writes_state)
            continue;
        steps.push_back({index, op.result, is_read, std::nullopt});
        for (uint32_t i = 0; i < op.source_count; i++)
            readers[op.sources[i]]++;
        if (op.is_gradient && op.forward != MPSNN_NO_INDEX)
            state_is_read[op.forward] = true;
    }
    std::reverse(steps.begin(), steps.end());
    return steps;
}

bool may_fuse(const Op &op) {
    return !op.is_gradient && !op.exports_state && !op.has_custom_padding &&
           !(op.padding & MPSNN_PADDING_CUSTOM);
}

// A neuron that is the only reader of a convolution, or of a batch normalization from stored statistics,
// joins it, which skips one rounding (graph question 2).
std::vector<Step> fuse_neurons(const Model &model, const std::vector<Step> &steps,
                               const std::vector<uint32_t> &readers,
                               const std::vector<mpsnn_image_shape> &shapes) {
    std::vector<Step> fused;
    std::vector<size_t> open(model.images.size(), Plan::nowhere); // the step that could take a neuron
    for (Step step : steps) {
        const Op &op = model.ops[step.op];
        if (op.family == MPSNN_FAMILY_NEURON && may_fuse(op) && open[op.sources[0]] != Plan::nowhere) {
            Step &producer = fused[open[op.sources[0]]];
            producer.neuron = op.parameters.neuron;
            producer.result = op.result;
            continue;
        }
        bool takes_neuron = op.uses_stored_statistics();
        if (op.family == MPSNN_FAMILY_CONVOLUTION && !op.is_gradient) {
            const mpsnn_convolution &convolution = model.layers[op.layer].convolution;
            if (convolution.neuron.type != MPSNN_NEURON_NONE)
                step.neuron = convolution.neuron;
            takes_neuron = !step.neuron && convolution.sub_pixel_scale_factor == 1;
        }
        const bool clamps = shapes[op.result].format < MPSNN_FORMAT_FLOAT16; // which is more than a rounding
        if (takes_neuron && may_fuse(op) && readers[op.result] == 1 && !clamps)
            open[op.result] = fused.size();
        fused.push_back(step);
    }
    return fused;
}

auto key(const mpsnn_size &s) { return std::tie(s.width, s.height, s.channels); }
auto key(const mpsnn_image_shape &s) { return std::tuple_cat(key(s.size), std::tie(s.format)); }
auto key(const mpsnn_geometry &g) {
    const mpsnn_window &k = g.window;
    return std::tuple_cat(std::tie(k.kernel_width, k.kernel_height, k.stride_x, k.stride_y, k.dilation_x,
                                   k.dilation_y, g.before_x, g.before_y, g.edge_mode),
                          key(g.strides[0]), key(g.strides[1]));
}

} // namespace

Plan::Plan(const Model &model, const mpsnn_graph_encoding &encoding)
    : batch_size(encoding.batch_size), shapes(encoding.shapes, encoding.shapes + model.images.size()),
      geometries(encoding.geometries, encoding.geometries + model.ops.size()),
      offsets(model.images.size(), nowhere) {
    std::vector<uint32_t> readers(model.images.size());
    steps = fuse_neurons(model, needed_steps(model, readers), readers, shapes);

    Gaps gaps;
    const auto length = [&](uint32_t image) {
        const mpsnn_size &size = shapes[image].size;
        return (checked_product({batch_size, size.width, size.height, size.channels}) + 15) / 16 * 16;
    };
    for (uint32_t image : model.sources)
        if (readers[image])
            offsets[image] = gaps.take(length(image));
    for (const Step &step : steps) {
        if (step.result_is_read)
            offsets[step.result] = gaps.take(length(step.result));
        const Op &op = model.ops[step.op];
        for (uint32_t i = 0; i < op.source_count; i++)
            if (--readers[op.sources[i]] == 0)
                gaps.give_back(offsets[op.sources[i]], length(op.sources[i]));
    }
    arena_floats = gaps.end();
}

bool Plan::suits(const mpsnn_graph_encoding &encoding) const {
    const auto same = [](const auto &a, const auto &b) { return key(a) == key(b); };
    return batch_size == encoding.batch_size &&
           std::equal(shapes.begin(), shapes.end(), encoding.shapes, same) &&
           std::equal(geometries.begin(), geometries.end(), encoding.geometries, same);
}

} // namespace engine
