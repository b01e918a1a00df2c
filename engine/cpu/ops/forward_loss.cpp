// The forward loss, whose result is an ordinary image, its exact gradient, and the initial gradient of 1.
#include "cpu/kernels.h"
#include "cpu/ops/loss.h"

namespace engine::cpu {
namespace {

class ForwardLoss {
public:
    explicit ForwardLoss(const OpContext &context)
        : op_(context.step.op), loss_(context.op.parameters.loss),
          operand_(context.op.operand ? GradientOf::Labels : GradientOf::Prediction),
          incoming_(context.op.is_gradient ? context.sources[0].data : TensorPointer()),
          sources_(context.sources.begin() + context.op.is_gradient, context.sources.end()),
          out_(context.result), each_(sources_[0].per_image()), totals_(loss_, sources_[0]),
          workspace_(context.workspace) {
        context.workspace.reserve(Workspace::Padded, (context.op.is_gradient ? 2 : 1) * out_.batch * each_);
    }

    void operator()(const RunArgs &run) {
        if (!out_.data)
            return;
        loss_.weight = run.factors[op_];
        if (incoming_)
            differentiate();
        else
            evaluate();
        round_in_parallel(out_);
    }

private:
    LossOperands operands(size_t image) const {
        const size_t at = image * each_;
        return {sources_[0].data + at, sources_[1].data + at,
                sources_.size() > 2 ? sources_[2].data + at : nullptr, each_, sources_[0].size.channels};
    }

    template <class Body>
    void for_each_image(size_t cost, const Body &body) const {
        parallel_ranges(out_.batch, cost * each_, [&](size_t image, size_t end) {
            for (; image < end; image++)
                body(image, operands(image));
        });
    }

    void evaluate() {
        float *all_terms = totals_.reduces() ? workspace_[Workspace::Padded] : out_.data;
        for_each_image(loss_cost, [&](size_t image, const LossOperands &given) {
            float *terms = all_terms + image * each_;
            evaluate_loss(loss_, given, terms, GradientOf::Prediction, nullptr);
            if (totals_.reduces())
                totals_.record(image, terms, given.non_zero_weights(loss_));
        });
        if (!totals_.reduces())
            return;
        totals_.combine();
        for (size_t image = 0; image < out_.batch; image++)
            out_.data[image] = totals_.value(image);
    }

    // Folds dy and the reduction's divisor into each element's weight (docs/fidelity.md, graph-23).
    void differentiate() {
        for_each_image(1, [&](size_t image, const LossOperands &given) {
            totals_.record(image, nullptr, given.non_zero_weights(loss_));
        });
        totals_.combine();
        for_each_image(loss_cost, [&](size_t image, LossOperands given) {
            float *terms = workspace_[Workspace::Padded] + 2 * image * each_, *weights = terms + each_;
            const auto reduced =
                static_cast<float>(incoming_[totals_.holder(image)] / totals_.divisor(image));
            for (size_t i = 0; i < each_; i++)
                weights[i] =
                    given.weight(loss_, i) * (totals_.reduces() ? reduced : incoming_[image * each_ + i]);
            given.weights = weights;
            evaluate_loss(loss_, given, terms, operand_, out_.data + image * each_);
        });
    }

    size_t op_;
    mpsnn_loss loss_;
    GradientOf operand_;
    TensorPointer incoming_;      // null in the forward pass
    std::vector<Tensor> sources_; // the prediction, the labels and any weights
    Tensor out_;
    size_t each_;
    LossTotals totals_;
    const Workspace &workspace_;
};

} // namespace

Kernel build_forward_loss(const OpContext &context) { return ForwardLoss(context); }

Kernel build_initial_gradient(const OpContext &context) {
    // No rounding is needed, since every format stores 1 exactly.
    return [out = context.result](const RunArgs &) {
        parallel_ranges(out.count(), 1,
                        [&](size_t begin, size_t end) { std::fill(out.data + begin, out.data + end, 1.0f); });
    };
}

} // namespace engine::cpu
