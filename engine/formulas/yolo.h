// Which anchors of a YOLO cell answer for an object (graph question 24).
#pragma once

#include "formulas/neuron.h"

#include <cstddef>

namespace engine {

// The channels of one anchor, in the prediction and in the labels.
enum YoloChannel { YoloX, YoloY, YoloWidth, YoloHeight, YoloConfidence, YoloClasses };

struct YoloBox {
    float x, y, width, height; // the first two are the centre
};

inline float overlap(float centre, float length, float other_centre, float other_length) {
    const float low = std::fmax(centre - length / 2, other_centre - other_length / 2),
                high = std::fmin(centre + length / 2, other_centre + other_length / 2);
    return std::fmax(high - low, 0.0f);
}

inline float intersection_over_union(const YoloBox &a, const YoloBox &b) {
    const float shared = overlap(a.x, a.width, b.x, b.width) * overlap(a.y, a.height, b.y, b.height);
    return shared > 0 ? shared / (a.width * a.height + b.width * b.height - shared) : 0;
}

inline bool has_object(const float *label) { return label[YoloConfidence] > 0; }

// `anchor` is its width and height.
inline float predicted_iou(const float *anchor, const float *raw, const float *label) {
    if (!has_object(label))
        return 0;
    return intersection_over_union({sigmoid(raw[YoloX]), sigmoid(raw[YoloY]),
                                    anchor[0] * std::exp(raw[YoloWidth]),
                                    anchor[1] * std::exp(raw[YoloHeight])},
                                   {label[YoloX], label[YoloY], label[YoloWidth], label[YoloHeight]});
}

// The first anchor whose shape best fits the object in its own label, or `count` if none has an object.
inline size_t best_anchor(const float *anchors, size_t count, const float *labels, size_t per_anchor) {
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

inline YoloRole yolo_role(const mpsnn_yolo &yolo, const float *label, bool is_best, float iou) {
    if (has_object(label) && (is_best || iou > yolo.min_iou_for_object_presence))
        return YoloRole::Responsible;
    return iou < yolo.max_iou_for_object_absence ? YoloRole::Empty : YoloRole::Ignored;
}

} // namespace engine
