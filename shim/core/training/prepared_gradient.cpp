// Builds an optimizer's gradient from steps of plain gradient descent, each of which at most clips.
#include "training/prepared_gradient.h"

#include "resources/span_ops.h"

namespace core {
namespace {

bool regularizes(const mpsnn_optimizer &p) {
    return p.regularization_type != MPSNN_REGULARIZATION_NONE && p.regularization_scale != 0;
}

void encode_once(CommandBuffer &commands, const mpsnn_optimizer &p,
                 const mpsnn_optimizer_operands &operands) {
    const Native optimizer = make_native(backend().optimizer_create, commands.device->for_mps(), &p);
    commands.keep(optimizer);
    check(backend().optimizer_encode(optimizer.get(), commands.native.get(), &p, &operands));
}

} // namespace

bool depends_on_order(const mpsnn_optimizer &p) {
    return (regularizes(p) && p.regularization_type == MPSNN_REGULARIZATION_L1) ||
           regularizes(p) + (p.apply_gradient_clipping != 0) + (p.gradient_rescale != 1) > 1;
}

void encode_in_passes(CommandBuffer &commands, const mpsnn_optimizer &p, mpsnn_optimizer_operands operands) {
    const Owner owner(std::static_pointer_cast<CommandBuffer>(commands.shared_from_this()));
    const Workspace total(owner, operands.values.rows, operands.values.columns);
    mpsnn_optimizer bare = p;
    bare.gradient_rescale = 1;
    bare.apply_gradient_clipping = false;
    bare.regularization_type = MPSNN_REGULARIZATION_NONE;
    // total = start + factor * term, where the term is first clipped as `clipping` says.
    const auto add = [&](const mpsnn_rows &start, float factor, const mpsnn_rows &term,
                         const mpsnn_optimizer &clipping) {
        mpsnn_optimizer descent = bare;
        descent.kind = MPSNN_OPTIMIZER_GRADIENT_DESCENT;
        descent.learning_rate = -factor;
        descent.apply_gradient_clipping = clipping.apply_gradient_clipping;
        descent.gradient_clip_min = clipping.gradient_clip_min;
        descent.gradient_clip_max = clipping.gradient_clip_max;
        encode_once(commands, descent, {term, start, {}, {}, {}, total.rows});
    };
    add(operands.values, -1, operands.values, bare); // zeros
    add(total.rows, p.gradient_rescale, operands.gradient, p);
    if (regularizes(p) && p.regularization_type == MPSNN_REGULARIZATION_L2)
        add(total.rows, p.regularization_scale, operands.values, bare);
    else if (regularizes(p)) {
        // Clipping to a tiny range leaves only the sign.
        mpsnn_optimizer sign{};
        sign.apply_gradient_clipping = true;
        sign.gradient_clip_max = 0x1p-64f;
        sign.gradient_clip_min = -sign.gradient_clip_max;
        add(total.rows, p.regularization_scale / sign.gradient_clip_max, operands.values, sign);
    }
    operands.gradient = total.rows;
    encode_once(commands, bare, operands);
}

} // namespace core
