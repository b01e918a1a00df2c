// The loss node, the YOLO loss, and the forward loss with its gradient.
#include "cuda/ops/views.cuh"
#include "formulas/yolo.h"

namespace engine::cuda {
namespace {

// The reduction of a loss. `sums` has two values for each image: the sum of its terms, and its divisor.
struct Totals {
    __device__ double over_batch(size_t image, size_t which) const {
        if (!loss.reduce_across_batch)
            return sums[2 * image + which];
        double total = 0;
        for (size_t i = 0; i < batch; i++)
            total += sums[2 * i + which];
        return total;
    }
    __device__ double divisor(size_t image) const { return final_divisor(loss, over_batch(image, 1)); }
    // When the reduction spans the batch, the first image gets the whole loss and the others get 0.
    __device__ float value(size_t image) const {
        return loss.reduce_across_batch && image > 0 ? 0 : float(over_batch(image, 0) / divisor(image));
    }
    MPSNN_HOST_DEVICE bool reduces() const { return loss.reduction != MPSNN_REDUCTION_NONE; }

    double *sums;
    size_t batch;
    mpsnn_loss loss;
};

// Fills `totals.sums`. Both `terms` and `weights` may be null.
void reduce_terms(const Totals totals, const Tensor y, const float *terms, const float *weights) {
    if (!totals.reduces())
        return;
    sum_columns(
        y.batch, y.per_image(), 1, [=] __device__(size_t image, size_t) { return image * y.per_image(); },
        [=] __device__(size_t first, size_t i) {
            return Pair{terms ? terms[first + i] : 0,
                        float((weights ? weights[first + i] : totals.loss.weight) != 0)};
        },
        [=] __device__(size_t image, size_t, double sum, double non_zero_weights) {
            totals.sums[2 * image] = sum;
            totals.sums[2 * image + 1] = loss_divisor(totals.loss, y.size, non_zero_weights);
        });
}

// Computes each element's loss term and, if asked, its gradient. Only the gradients are rounded to `format`.
void evaluate(const mpsnn_loss loss, const Tensor y, const float *labels, const float *weights, float *terms,
              GradientOf operand, float *gradients, uint32_t format) {
    const Divisor pixels(y.size.width * y.size.height);
    for_each_in_teams(y.pixels(), [=] __device__(const Team &team, size_t image) {
        const size_t channels = y.size.channels, first = pixels.divmod(image) * channels,
                     at = image * y.per_image();
        evaluate_pixel(team, loss,
                       {y.data + at, labels + at, weights ? weights + at : nullptr, y.per_image(), channels},
                       first, terms + at, operand, gradients ? gradients + at : nullptr);
        for (size_t c = team.rank; gradients && c < channels; c += team.size)
            gradients[at + first + c] = stored_as(format, gradients[at + first + c]);
    });
}

// The labels and weights of one operation's batch, as dense tensors with the prediction's channels.
class LabelsBatch {
public:
    // `weight` fills in for an image that has no weights, when another image in the batch has some.
    LabelsBatch(const OpContext &context, float weight)
        : y_(context.sources[0]), each_(context.run.each),
          states_(&context.run.labels[context.op.labels * (y_.batch / each_)]),
          has_weights_(std::any_of(states_, states_ + y_.batch / each_,
                                   [](const Labels &state) { return !!state.weights.memory; })),
          values_((has_weights_ ? 2 : 1) * y_.count()) {
        load(weight);
    }

    const float *labels() const { return values_; }
    const float *weights() const { return has_weights_ ? values_ + y_.count() : nullptr; }

    void load(float weight) const {
        std::vector<ImageView> given;
        const size_t states = y_.batch / each_, height = y_.size.height;
        for (size_t i = 0; i < (has_weights_ ? 2 : 1) * states; i++) {
            const Image &image = i < states ? states_[i].labels : states_[i - states].weights;
            given.push_back(image.memory ? ImageView(image, 0) : ImageView());
        }
        const ImageView *views = recorder().constants(given);
        // A whole batch is dense, so its images are the rows of one tall image.
        const mpsnn_size tall{y_.size.width, height * each_, y_.size.channels};
        fill({values_, given.size(), tall, MPSNN_FORMAT_FLOAT32}, [=] __device__(const Position &at) {
            return views[at.image].data ? views[at.image].load(at.x, at.y, at.channel) : weight;
        });
    }

    void write_losses(const Totals totals, const float *terms) const {
        std::vector<ImageView> losses;
        std::vector<std::pair<const std::byte *, size_t>> addresses;
        size_t max_elements = 0;
        bool has_scalar = false;
        for (size_t i = 0; i < y_.batch / each_; i++) {
            const Image &loss = states_[i].loss;
            losses.emplace_back(loss, 0);
            addresses.emplace_back(losses.back().data, i);
            max_elements = std::max(max_elements, elements(loss.size));
            has_scalar |= elements(loss.size) == 1;
        }
        // Without a reduction, a loss image of one value gets its image's sum (docs/fidelity.md, graph-30).
        if (has_scalar && !totals.reduces()) {
            Totals summed = totals;
            summed.loss.reduction = MPSNN_REDUCTION_SUM;
            reduce_terms(summed, y_, terms, nullptr);
        }
        // A labels state that is listed twice gets the loss of its first image.
        std::sort(addresses.begin(), addresses.end());
        for (size_t i = 1; i < addresses.size(); i++)
            if (addresses[i].first == addresses[i - 1].first)
                losses[addresses[i].second] = {};
        const ImageView *views = recorder().constants(losses);
        const Divisor each(max_elements), in_state(each_);
        const size_t channels = y_.size.channels, per_image = y_.per_image();
        for_each(y_.batch * max_elements, [=] __device__(size_t image) {
            const size_t i = each.divmod(image);
            size_t state = image;
            const size_t within = in_state.divmod(state);
            const ImageView &loss = views[state];
            const size_t count = loss.size.width * loss.size.height * loss.size.channels;
            if (i >= count)
                return;
            const size_t pixel = i / loss.size.channels, channel = i % loss.size.channels;
            loss.element<float>(pixel % loss.size.width, within * loss.size.height + pixel / loss.size.width,
                                channel) = totals.reduces() ? (i == 0 ? totals.value(image) : 0)
                                           : count == 1     ? float(totals.sums[2 * image])
                                           : channel < channels
                                               ? terms[image * per_image + pixel * channels + channel]
                                               : 0;
        });
    }

private:
    Tensor y_;
    size_t each_; // images in each state
    const Labels *states_;
    bool has_weights_;
    Workspace values_;
};

struct Anchor {
    size_t first;      // the index of the anchor's first element
    const float *size; // the anchor box's width and height
    YoloRole role;
    float iou;
};

// Indexes the anchors of the whole batch, grid cell by grid cell.
struct Anchors {
    __device__ Anchor operator[](size_t cell) const {
        const size_t own = count.divmod(cell), start = cell * channels, at = start + own * per_anchor;
        const bool is_best = best_anchor(sizes, count.value, labels + start, per_anchor) == own;
        const float iou = predicted_iou(sizes + 2 * own, y + at, labels + at);
        return {at, sizes + 2 * own, yolo_role(*yolo, labels + at, is_best, iou), iou};
    }

    const mpsnn_yolo *yolo;
    const float *sizes, *y, *labels;
    Divisor count;
    size_t channels, per_anchor;
};

} // namespace

// The result is the gradient. MPSCNNLossNode's reduction is taken to divide the loss but not the gradient.
void run_loss(const OpContext &context) {
    const mpsnn_loss &loss = context.op.parameters.loss;
    const Tensor &y = context.sources[0];
    const LabelsBatch given(context, loss.weight);
    const Workspace terms(y.count()), sums(4 * y.batch);
    const Totals totals{sums.doubles(), y.batch, loss};
    evaluate(loss, y, given.labels(), given.weights(), terms, GradientOf::Prediction, context.result.data,
             context.result.format);
    reduce_terms(totals, y, terms, given.weights());
    given.write_losses(totals, terms);
}

void run_yolo_loss(const OpContext &context) {
    const Tensor &y = context.sources[0], &out = context.result;
    const mpsnn_floats &sizes = context.op.arrays[0];
    const LabelsBatch given(context, 1);
    const Anchors anchors{recorder().constants(&context.op.parameters.yolo, 1),
                          recorder().constants(sizes.values, sizes.count),
                          y.data,
                          given.labels(),
                          sizes.count / 2,
                          y.size.channels,
                          y.size.channels / (sizes.count / 2)};
    const size_t count = y.pixels() * anchors.count.value;
    const Workspace workspace(3 * y.count()), sums(4 * y.batch), counted(1);
    float *objects = counted;
    sum_columns(
        1, count, 1, [] __device__(size_t, size_t) { return 0; },
        [=] __device__(int, size_t i) {
            return Pair{float(anchors[i].role == YoloRole::Responsible), 0};
        },
        [=] __device__(size_t, size_t, double sum, double) { *objects = sum < 1 ? 1 : float(sum); });
    const YoloChannels all{y.data,    given.labels(),        given.weights(),
                           workspace, workspace + y.count(), workspace + 2 * y.count()};
    fill_with_zeros(reinterpret_cast<std::byte *>(all.terms), 2 * y.count() * sizeof(float));
    const auto cells = float(y.size.width * y.size.height);
    for_each(count, [=] __device__(size_t i) {
        const Anchor anchor = anchors[i];
        score_anchor(*anchors.yolo, all + anchor.first, anchor.size, anchors.per_anchor, anchor.role,
                     anchor.iou, *objects, cells);
    });
    if (out.data)
        copy_rounded(all.gradients, out.data, out.count(), out.format);
    const Totals totals{sums.doubles(), y.batch, reduction_of(context.op.parameters.yolo)};
    reduce_terms(totals, y, all.terms, given.weights());
    given.write_losses(totals, all.terms);
}

void run_forward_loss(const OpContext &context) {
    const Tensor &out = context.result, *sources = &context.sources[context.op.is_gradient], &y = sources[0];
    if (!out.data)
        return;
    mpsnn_loss loss = context.op.parameters.loss;
    loss.weight = context.run.factors[context.step.op];
    const float *weights =
        context.sources.size() > size_t{2} + context.op.is_gradient ? sources[2].data : nullptr;
    const Workspace terms(y.count()), sums(4 * y.batch);
    const Totals totals{sums.doubles(), y.batch, loss};
    if (!context.op.is_gradient) {
        evaluate(loss, y, sources[1].data, weights, terms, GradientOf::Prediction, nullptr, 0);
        reduce_terms(totals, y, terms, weights);
        if (!totals.reduces())
            return copy_rounded(terms, out.data, out.count(), out.format);
        return fill(out, [=] __device__(const Position &at) { return totals.value(at.image); });
    }
    // This gradient is exact, so each weight is scaled by the incoming gradient and the reduction's divisor.
    reduce_terms(totals, y, nullptr, weights);
    const Workspace workspace(y.count());
    float *scaled_weights = workspace;
    const float *incoming = context.sources[0].data;
    const Divisor each(y.per_image());
    for_each(y.count(), [=] __device__(size_t i) {
        size_t image = i;
        each.divmod(image);
        const float factor =
            totals.reduces()
                ? float(incoming[totals.loss.reduce_across_batch ? 0 : image] / totals.divisor(image))
                : incoming[i];
        scaled_weights[i] = (weights ? weights[i] : totals.loss.weight) * factor;
    });
    evaluate(loss, y, sources[1].data, scaled_weights, terms,
             context.op.operand ? GradientOf::Labels : GradientOf::Prediction, out.data, out.format);
}

} // namespace engine::cuda
