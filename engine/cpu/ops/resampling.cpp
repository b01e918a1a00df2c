// Upsampling and scaling, as separable maps.
#include "cpu/kernels.h"
#include "cpu/ops/separable.h"

namespace engine::cpu {
namespace {

Tensor one_image(Tensor batch, size_t image) {
    batch.data = TensorPointer(batch.data + image * batch.per_image());
    batch.batch = 1;
    return batch;
}

} // namespace

Kernel build_upsampling(const OpContext &context) {
    const Tensor in = context.sources[0], out = context.result;
    context.workspace.reserve(Workspace::Padded, SeparableMap::space(in, out));
    return
        [map = SeparableMap{AxisMaps::upsampling(context.op, in.size, out.size)}, in, out,
         &workspace = context.workspace](const RunArgs &) { map.run(in, out, workspace[Workspace::Padded]); };
}

Kernel build_scale(const OpContext &context) {
    const Tensor in = context.sources[0], out = context.result;
    const uint32_t kind = context.op.kind;
    context.workspace.reserve(Workspace::Padded, SeparableMap::space(in, out));
    return [=, whole = SeparableMap{AxisMaps::scaling(kind, nullptr, in.size, out.size)},
            op = context.step.op, &workspace = context.workspace](const RunArgs &run) {
        const std::vector<mpsnn_transform> &transforms = run.transforms_of(op);
        if (transforms.empty())
            whole.run(in, out, workspace[Workspace::Padded]);
        for (size_t image = 0; image < transforms.size(); image++)
            SeparableMap{AxisMaps::scaling(kind, &transforms[image], in.size, out.size)}.run(
                one_image(in, image), one_image(out, image), workspace[Workspace::Padded]);
    };
}

} // namespace engine::cpu
