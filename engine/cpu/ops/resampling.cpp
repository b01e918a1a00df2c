// Upsampling and scaling, each as the maps of its axes.
#include "cpu/kernels.h"
#include "cpu/ops/separable.h"

namespace engine::cpu {
namespace {

Tensor one_image(Tensor batch, size_t image) {
    batch.data = Place(batch.data + image * batch.per_image());
    batch.batch = 1;
    return batch;
}

} // namespace

Kernel build_upsampling(const Site &site) {
    const Tensor in = site.sources[0], out = site.result;
    site.scratch.reserve(Scratch::Padded, SeparableMap::space(in, out));
    return [map = SeparableMap{AxisMaps::upsampling(site.op, in.size, out.size)}, in, out,
            &scratch = site.scratch](const Run &) { map.run(in, out, scratch[Scratch::Padded]); };
}

Kernel build_scale(const Site &site) {
    const Tensor in = site.sources[0], out = site.result;
    const uint32_t kind = site.op.kind;
    site.scratch.reserve(Scratch::Padded, SeparableMap::space(in, out));
    return [=, whole = SeparableMap{AxisMaps::scaling(kind, nullptr, in.size, out.size)}, op = site.step.op,
            &scratch = site.scratch](const Run &run) {
        const std::vector<mpsnn_transform> &transforms = run.transforms[op];
        if (transforms.empty())
            whole.run(in, out, scratch[Scratch::Padded]);
        for (size_t image = 0; image < transforms.size(); image++)
            SeparableMap{AxisMaps::scaling(kind, &transforms[image], in.size, out.size)}.run(
                one_image(in, image), one_image(out, image), scratch[Scratch::Padded]);
    };
}

} // namespace engine::cpu
