// Upsampling and scaling, each as the maps of its axes.
#include "cpu/kernels.h"
#include "cpu/separable.h"
#include "formulas/sampling.h"

#include <cstring>
#include <optional>

namespace engine::cpu {
namespace {

// describe(map, source extent, result extent) gives the forward pass on each axis that changes.
template <class Describe>
Kernel build_enlargement(const Site &site, const Describe &describe) {
    const Tensor in = site.sources[0], out = site.result;
    const bool is_gradient = site.op.is_gradient;
    const auto from = SeparableMap::extents((is_gradient ? out : in).size),
               to = SeparableMap::extents((is_gradient ? in : out).size);
    SeparableMap map;
    for (size_t axis = 0; axis < SeparableMap::AxisCount; axis++) {
        if (from[axis] != to[axis])
            describe(map.axes[axis], from[axis], to[axis]);
        if (is_gradient)
            map.axes[axis] = map.axes[axis].transposed(from[axis]);
    }
    site.scratch.reserve(Scratch::Padded, SeparableMap::space(in, out));
    return [map = std::move(map), in, out, &scratch = site.scratch](const Run &) {
        map.run(in, out, scratch[Scratch::Padded]);
    };
}

class Scale {
public:
    explicit Scale(const Site &site)
        : op_(site.step.op), kind_(site.op.kind), in_(site.sources[0]), out_(site.result),
          scratch_(site.scratch) {
        site.scratch.reserve(Scratch::Padded, SeparableMap::space(in_, out_));
    }

    void operator()(const Run &run) {
        const std::vector<mpsnn_transform> &transforms = run.transforms[op_];
        const auto ratio = [](uint64_t to, uint64_t from) {
            return static_cast<double>(to) / static_cast<double>(from);
        };
        if (transforms.empty())
            return apply(
                {ratio(out_.size.width, in_.size.width), ratio(out_.size.height, in_.size.height), 0, 0}, in_,
                out_);
        for (size_t image = 0; image < in_.batch; image++)
            apply(transforms[image], one_image(in_, image), one_image(out_, image));
    }

private:
    static Tensor one_image(Tensor batch, size_t image) {
        batch.data = Place(batch.data + image * batch.per_image());
        batch.batch = 1;
        return batch;
    }

    void apply(const mpsnn_transform &t, const Tensor &in, const Tensor &out) {
        if (!described_ || std::memcmp(&*described_, &t, sizeof t) != 0) {
            described_.reset();
            describe(map_.axes[SeparableMap::Across], in.size.width, out.size.width, t.scale_x,
                     t.translate_x);
            describe(map_.axes[SeparableMap::Down], in.size.height, out.size.height, t.scale_y,
                     t.translate_y);
            described_ = t;
        }
        map_.run(in, out, scratch_[Scratch::Padded]);
    }

    // Edges repeat, and only Lanczos widens its filter to shrink an image (graph question 19).
    void describe(AxisMap &map, size_t from, size_t to, double scale, double translation) {
        const double width = kind_ == MPSNN_SCALE_LANCZOS ? std::max(1 / scale, 1.0) : 1;
        const double radius = filter_radius(kind_) * width;
        const auto inside = [&](int64_t position) {
            return static_cast<size_t>(edge_position(MPSNN_EDGE_CLAMP, position, static_cast<int64_t>(from)));
        };
        map.clear();
        for (size_t index = 0; index < to; index++) {
            const double centre = scaled_position(index, scale, translation);
            const auto first = static_cast<int64_t>(std::ceil(centre - radius)),
                       last = static_cast<int64_t>(std::floor(centre + radius));
            weights_.assign(inside(last) - inside(first) + 1, 0);
            double total = 0;
            for (int64_t position = first; position <= last; position++) {
                const double weight = filter_weight(kind_, (static_cast<double>(position) - centre) / width);
                weights_[inside(position) - inside(first)] += weight;
                total += weight;
            }
            for (size_t i = 0; i < weights_.size(); i++)
                map.add(inside(first) + i, static_cast<float>(weights_[i] / total));
            map.next();
        }
    }

    size_t op_;
    uint32_t kind_;
    Tensor in_, out_;
    const Scratch &scratch_;
    SeparableMap map_;
    std::optional<mpsnn_transform> described_; // what `map_` holds
    std::vector<double> weights_;
};

} // namespace

Kernel build_upsampling(const Site &site) {
    const bool is_bilinear = site.op.kind == MPSNN_UPSAMPLING_BILINEAR;
    const bool aligns = is_bilinear && site.op.parameters.upsampling.align_corners;
    return build_enlargement(site, [&](AxisMap &map, size_t from, size_t to) {
        for (size_t index = 0; index < to; index++) {
            const Sample sample = upsampled_position(index, from, to, aligns);
            map.add(sample.position, is_bilinear ? 1 - sample.fraction : 1);
            // Beyond the last pixel it reads 0 (graph question 19).
            if (is_bilinear && sample.position + 1 < from)
                map.add(sample.position + 1, sample.fraction);
            map.next();
        }
    });
}

Kernel build_scale(const Site &site) { return Scale(site); }

} // namespace engine::cpu
