// MPSCNNYOLOLossNode. One pass counts the responsible anchors, and a second computes losses and gradients.
#include "cpu/kernels.h"
#include "cpu/ops/loss.h"
#include "formulas/yolo.h"

#include <numeric>

namespace engine::cpu {
namespace {

class YoloLoss {
public:
    explicit YoloLoss(const OpContext &context)
        : yolo_(context.op.parameters.yolo),
          anchors_(context.op.arrays[0].values, context.op.arrays[0].values + context.op.arrays[0].count),
          out_(context.result), anchor_count_(anchors_.size() / 2),
          per_anchor_(out_.size.channels / anchor_count_), labels_(context),
          totals_(reduction_of(yolo_), context.sources[0]), responsible_(out_.batch),
          workspace_(context.workspace) {
        context.workspace.reserve(Workspace::Padded, 2 * out_.count());
    }

    void operator()(const RunArgs &run) {
        labels_.load(run);
        parallel_ranges(out_.batch, out_.per_image(), [&](size_t image, size_t end) {
            for (; image < end; image++) {
                size_t count = 0;
                for_each_anchor(labels_.operands(image), [&](size_t, const float *, YoloRole role, float) {
                    count += role == YoloRole::Responsible;
                });
                responsible_[image] = count;
            }
        });
        const size_t objects = std::accumulate(responsible_.begin(), responsible_.end(), size_t{0});
        parallel_ranges(out_.batch, loss_cost * out_.per_image(), [&](size_t image, size_t end) {
            for (; image < end; image++)
                evaluate(image, static_cast<float>(std::max<size_t>(1, objects)));
        });
        totals_.combine();
        labels_.publish(totals_);
    }

private:
    // Calls body(first element, anchor's width and height, role, IoU) for each anchor of each cell.
    template <class Body>
    void for_each_anchor(const LossOperands &given, const Body &body) const {
        for (size_t cell = 0; cell < given.count; cell += given.channels) {
            const size_t best = best_anchor(anchors_.data(), anchor_count_, given.labels + cell, per_anchor_);
            for (size_t a = 0; a < anchor_count_; a++) {
                const size_t at = cell + a * per_anchor_;
                const float iou = predicted_iou(&anchors_[2 * a], given.y + at, given.labels + at);
                body(at, &anchors_[2 * a], yolo_role(yolo_, given.labels + at, a == best, iou), iou);
            }
        }
    }

    void evaluate(size_t image, float objects) {
        const LossOperands given = labels_.operands(image);
        float *space = workspace_[Workspace::Padded] + 2 * image * given.count;
        float *gradients = out_.data ? out_.data + image * given.count : space + given.count;
        const YoloChannels all{given.y, given.labels, given.weights, space, labels_.terms(image), gradients};
        std::fill_n(all.terms, given.count, 0.0f);
        std::fill_n(gradients, given.count, 0.0f);
        const auto cells = static_cast<float>(out_.size.width * out_.size.height);
        for_each_anchor(given, [&](size_t first, const float *anchor, YoloRole role, float iou) {
            score_anchor(yolo_, all + first, anchor, per_anchor_, role, iou, objects, cells);
        });
        round_in_place(gradients, given.count, out_.format);
        totals_.record(image, all.terms, given.non_zero_weights(reduction_of(yolo_)));
    }

    mpsnn_yolo yolo_;
    std::vector<float> anchors_;
    Tensor out_;
    size_t anchor_count_, per_anchor_;
    LabelsBatch labels_;
    LossTotals totals_;
    std::vector<size_t> responsible_; // the number of responsible anchors in each image
    const Workspace &workspace_;
};

} // namespace

Kernel build_yolo_loss(const OpContext &context) { return YoloLoss(context); }

} // namespace engine::cpu
