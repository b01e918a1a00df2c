// Memory planning: images whose lifetimes do not overlap share space in one arena.
#include "plan/memory_plan.h"

#include <map>
#include <set>
#include <tuple>

namespace engine {
namespace {

// This padding keeps the same element of images with power-of-two sizes in different cache sets.
constexpr size_t skew = 80;

// A best-fit allocator of offsets in an arena that grows as needed.
class ArenaAllocator {
public:
    size_t allocate(size_t length) {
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

    void release(size_t offset, size_t length) {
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

// Whether the result may overwrite the first source. After any sums, these operations are elementwise.
bool works_in_place(const Op &op) {
    return op.family == MPSNN_FAMILY_NEURON || op.family == MPSNN_FAMILY_NORMALIZATION;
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

Plan::Plan(const GraphIR &ir, uint32_t batch, const mpsnn_image_shape *its_shapes,
           const mpsnn_geometry *its_geometries)
    : batch_size(batch), shapes(its_shapes, its_shapes + ir.images.size()),
      geometries(its_geometries, its_geometries + ir.ops.size()), offsets(ir.images.size(), no_offset) {
    std::vector<uint32_t> readers(ir.images.size());
    steps = choose_steps(ir, shapes, geometries);
    for (uint32_t image : ir.outputs)
        readers[image]++;
    for (const Step &step : steps)
        for (uint32_t image : step.reads())
            readers[image]++;

    ArenaAllocator arena;
    const auto length = [&](uint32_t image) {
        const mpsnn_size &size = shapes[image].size;
        return (checked_product({batch_size, size.width, size.height, size.channels}) + 15) / 16 * 16 + skew;
    };
    for (uint32_t image : ir.sources)
        if (readers[image])
            offsets[image] = arena.allocate(length(image));
    for (const Step &step : steps) {
        const uint32_t first = step.sources[0];
        const bool is_in_place =
            step.result_is_read && works_in_place(ir.ops[step.op]) && readers[first] == 1;
        if (step.result_is_read)
            offsets[step.result] = is_in_place ? offsets[first] : arena.allocate(length(step.result));
        for (uint32_t image : step.reads())
            if (--readers[image] == 0 && !(is_in_place && image == first))
                arena.release(offsets[image], length(image));
    }
    arena_floats = arena.end();
}

bool Plan::matches(const mpsnn_graph_encoding &encoding) const {
    const auto same = [](const auto &a, const auto &b) { return key(a) == key(b); };
    return batch_size == encoding.batch_size &&
           std::equal(shapes.begin(), shapes.end(), encoding.shapes, same) &&
           std::equal(geometries.begin(), geometries.end(), encoding.geometries, same);
}

} // namespace engine
