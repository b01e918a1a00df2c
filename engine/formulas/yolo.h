// The YOLO loss: which anchors are responsible for an object, and the four losses of each anchor. The rules
// are an assumption (docs/fidelity.md, graph-24).
#pragma once

#include "formulas/loss.h"

#include <cstddef>

namespace engine {

// The channels of one anchor, in the prediction and in the labels.
enum YoloChannel { YoloX, YoloY, YoloWidth, YoloHeight, YoloConfidence, YoloClasses };

struct YoloBox {
    float x, y, width, height; // x and y are the centre
};

MPSNN_HOST_DEVICE inline float overlap(float centre, float length, float other_centre, float other_length) {
    const float low = std::fmax(centre - length / 2, other_centre - other_length / 2),
                high = std::fmin(centre + length / 2, other_centre + other_length / 2);
    return std::fmax(high - low, 0.0f);
}

MPSNN_HOST_DEVICE inline float intersection_over_union(const YoloBox &a, const YoloBox &b) {
    const float shared = overlap(a.x, a.width, b.x, b.width) * overlap(a.y, a.height, b.y, b.height);
    return shared > 0 ? shared / (a.width * a.height + b.width * b.height - shared) : 0;
}

MPSNN_HOST_DEVICE inline bool has_object(const float *label) { return label[YoloConfidence] > 0; }

// `anchor` points at the anchor's width and height.
MPSNN_HOST_DEVICE inline float predicted_iou(const float *anchor, const float *raw, const float *label) {
    if (!has_object(label))
        return 0;
    return intersection_over_union({sigmoid(raw[YoloX]), sigmoid(raw[YoloY]),
                                    anchor[0] * std::exp(raw[YoloWidth]),
                                    anchor[1] * std::exp(raw[YoloHeight])},
                                   {label[YoloX], label[YoloY], label[YoloWidth], label[YoloHeight]});
}

// The first anchor whose shape best fits the object in its own label, or `count` if none has an object.
MPSNN_HOST_DEVICE inline size_t best_anchor(const float *anchors, size_t count, const float *labels,
                                            size_t per_anchor) {
    size_t best = count;
    float best_fit = -1;
    for (size_t a = 0; a < count; a++) {
        const float *label = labels + a * per_anchor;
        const float fit = intersection_over_union({0, 0, anchors[2 * a], anchors[2 * a + 1]},
                                                  {0, 0, label[YoloWidth], label[YoloHeight]});
        if (has_object(label) && fit > best_fit) {
            best = a;
            best_fit = fit;
        }
    }
    return best;
}

enum class YoloRole { Responsible, Empty, Ignored };

MPSNN_HOST_DEVICE inline YoloRole yolo_role(const mpsnn_yolo &yolo, const float *label, bool is_best,
                                            float iou) {
    if (has_object(label) && (is_best || iou > yolo.min_iou_for_object_presence))
        return YoloRole::Responsible;
    return iou < yolo.max_iou_for_object_absence ? YoloRole::Empty : YoloRole::Ignored;
}

// The settings for summing the terms: the YOLO loss's reduction, and a weight that counts every element.
inline mpsnn_loss reduction_of(const mpsnn_yolo &yolo) {
    mpsnn_loss loss{};
    loss.reduction = yolo.reduction;
    loss.reduce_across_batch = yolo.reduce_across_batch;
    loss.weight = 1;
    return loss;
}

// Pointers to the same channel of each array.
struct YoloChannels {
    const float *raw, *labels, *given_weights; // `given_weights` may be null
    float *weights, *terms, *gradients;

    MPSNN_HOST_DEVICE YoloChannels operator+(size_t offset) const {
        return {raw + offset,     labels + offset, given_weights ? given_weights + offset : nullptr,
                weights + offset, terms + offset,  gradients + offset};
    }
};

MPSNN_HOST_DEVICE inline void score(const mpsnn_loss &loss, float scale, const YoloChannels &at,
                                    const float *y, const float *targets, size_t count) {
    for (size_t i = 0; i < count; i++)
        at.weights[i] = scale * loss.weight * (at.given_weights ? at.given_weights[i] : 1);
    evaluate_pixel(SingleThread{}, loss, {y, targets, at.weights, count, count}, 0, at.terms,
                   GradientOf::Prediction, at.gradients);
}

// Scores one channel after a sigmoid. Sigmoid cross-entropy applies the sigmoid itself.
MPSNN_HOST_DEVICE inline void score_squashed(const mpsnn_loss &loss, float scale, const YoloChannels &at,
                                             float target) {
    if (loss.type == MPSNN_LOSS_SIGMOID_CROSS_ENTROPY)
        return score(loss, scale, at, at.raw, &target, 1);
    const float y = sigmoid(*at.raw);
    score(loss, scale, at, &y, &target, 1);
    *at.gradients *= y * sigmoid(-*at.raw);
}

// Terms and gradients must start as zeros. `objects` counts the batch's responsible anchors, and is >= 1.
MPSNN_HOST_DEVICE inline void score_anchor(const mpsnn_yolo &yolo, const YoloChannels &at,
                                           const float *anchor, size_t per_anchor, YoloRole role, float iou,
                                           float objects, float cells) {
    if (role == YoloRole::Empty)
        score_squashed(yolo.confidence, yolo.scale_no_object / cells, at + YoloConfidence, 0);
    if (role != YoloRole::Responsible)
        return;
    const float sizes[] = {std::log(at.labels[YoloWidth] / anchor[0]),
                           std::log(at.labels[YoloHeight] / anchor[1])};
    for (size_t axis = YoloX; axis <= YoloY; axis++)
        score_squashed(yolo.xy, yolo.scale_xy / objects, at + axis, at.labels[axis]);
    score(yolo.wh, yolo.scale_wh / objects, at + YoloWidth, at.raw + YoloWidth, sizes, 2);
    score_squashed(yolo.confidence, yolo.scale_object / cells, at + YoloConfidence, yolo.rescore ? iou : 1);
    score(yolo.classes, yolo.scale_class / objects, at + YoloClasses, at.raw + YoloClasses,
          at.labels + YoloClasses, per_anchor - YoloClasses);
}

} // namespace engine
