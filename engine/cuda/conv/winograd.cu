// Winograd convolution with 4x4 output tiles, for all three passes. Both operands are transformed to
// [point][tile or weight row][channel], each point is one GEMM, and the result is transformed back.
#include "cuda/conv/convolution.cuh"

#include "cuda/conv/direct_convolution.cuh"
#include "formulas/winograd.h"

namespace engine::cuda {
namespace {

constexpr size_t tile_side = 4;

// Applies a 1-D transform along both axes. It reads load(row, column) and calls store(row, column, value).
template <class Transform, class Load, class Store>
__device__ __forceinline__ void transform(const Load &load, const Store &store) {
    float middle[Transform::to][Transform::from], input[Transform::from], output[Transform::to];
#pragma unroll
    for (unsigned column = 0; column < Transform::from; column++) {
#pragma unroll
        for (unsigned row = 0; row < Transform::from; row++)
            input[row] = load(row, column);
        Transform::apply(input, output);
#pragma unroll
        for (unsigned row = 0; row < Transform::to; row++)
            middle[row][column] = output[row];
    }
#pragma unroll
    for (unsigned row = 0; row < Transform::to; row++) {
        Transform::apply(middle[row], output);
#pragma unroll
        for (unsigned column = 0; column < Transform::to; column++)
            store(row, column, output[column]);
    }
}

// A batch of images divided into tiles. The first tile starts `left` and `top` pixels outside the image.
struct TiledImage {
    TiledImage(const ConvolutionShape &s, const float *its_data, const mpsnn_size &size, int64_t left,
               int64_t top, bool its_clamps)
        : data(const_cast<float *>(its_data)),
          tiles({ceil_div(s.result.width, tile_side), ceil_div(s.result.height, tile_side), size.channels}),
          count(s.batch * tiles.width.value * tiles.height.value * size.channels),
          image_floats(elements(size)), across{tile_side, int(left), 1, int(size.width), {}},
          down{tile_side, int(top), 1, int(size.height), {}}, clamps(its_clamps) {}
    static TiledImage source(const ConvolutionShape &s, const float *x) {
        return {s,
                x,
                s.source,
                s.geometry.before_x,
                s.geometry.before_y,
                s.geometry.edge_mode == MPSNN_EDGE_CLAMP};
    }
    static TiledImage result(const ConvolutionShape &s, const float *y) {
        return {s, y, s.result, 0, 0, false};
    }
    size_t tile_count() const { return count / tiles.channels.value; }

    // Returns null beyond the edge, unless the edge clamps.
    __device__ float *address(const Position &tile, unsigned row, unsigned column) const {
        int x = int(tile.x * tile_side + column) - across.before,
            y = int(tile.y * tile_side + row) - down.before;
        if (clamps) {
            x = std::clamp(x, 0, across.extent - 1);
            y = std::clamp(y, 0, down.extent - 1);
        }
        const bool is_inside = uint32_t(x) < uint32_t(across.extent) && uint32_t(y) < uint32_t(down.extent);
        return is_inside ? data + tile.image * image_floats + tile.channel +
                               uint32_t(y * across.extent + x) * tiles.channels.value
                         : nullptr;
    }

    float *data;
    Positions tiles;
    size_t count, image_floats; // `count` is tiles times channels: the floats of one point
    Im2colAxis across, down;
    size_t clamps;
};

template <class Transform>
void transform_image(const TiledImage image, float *points) {
    for_each(image.count, [=] __device__(size_t i) {
        const Position tile = image.tiles[i];
        transform<Transform>(
            [&](unsigned row, unsigned column) {
                const float *address = image.address(tile, row, column);
                return address ? *address : 0;
            },
            [&](unsigned row, unsigned column, float value) {
                points[(row * Transform::to + column) * image.count + i] = value;
            });
    });
}

template <class Transform>
void inverse_transform_image(const float *points, const TiledImage image, const Epilogue epilogue,
                             const DirectConvolution direct) {
    for_each(image.count, [=] __device__(size_t i) {
        const Position tile = image.tiles[i];
        const Epilogue::Channel channel = epilogue.of(tile.channel);
        const auto store = [&](unsigned row, unsigned column, float sum) {
            if (float *to = image.address(tile, row, column))
                *to = epilogue(channel, sum, epilogue.addend ? epilogue.addend[to - image.data] : 0);
        };
        float total = 0; // not finite if any sum is not finite
        transform<Transform>(
            [&](unsigned row, unsigned column) {
                return points[(row * Transform::from + column) * image.count + i];
            },
            [&](unsigned row, unsigned column, float value) {
                total += value;
                store(row, column, value);
            });
        if (is_finite(total))
            return;
#pragma unroll 1
        for (unsigned pixel = 0; pixel < tile_side * tile_side; pixel++)
            if (const unsigned row = pixel / tile_side, column = pixel % tile_side;
                image.address(tile, row, column))
                store(row, column,
                      direct.forward(
                          {tile.image, tile.y * tile_side + row, tile.x * tile_side + column, tile.channel}));
    });
}

// The weights as stored: [row][tap][channel].
struct Weights {
    Weights(const ConvolutionShape &s, const float *w)
        : data(const_cast<float *>(w)), length(s.is_transposed ? s.outputs() : s.inputs()),
          count(s.outputs() * s.inputs()), side(s.geometry.window.kernel_width),
          are_reversed(s.is_transposed) {}
    __device__ float &at(size_t index, unsigned row, unsigned column) const {
        const size_t channel = length.divmod(index), taps = side * side, tap = row * side + column;
        return data[(index * taps + (are_reversed ? taps - 1 - tap : tap)) * length.value + channel];
    }

    float *data;
    Divisor length;
    size_t count, side, are_reversed; // `count` is the number of weights of one tap
};

template <class Transform>
void transform_weights(const Weights w, float *points) {
    for_each(w.count, [=] __device__(size_t i) {
        transform<Transform>([&](unsigned row, unsigned column) { return w.at(i, row, column); },
                             [&](unsigned row, unsigned column, float value) {
                                 points[(row * Transform::to + column) * w.count + i] = value;
                             });
    });
}

template <class Transform>
void inverse_transform_weights(const float *points, const Weights w, const DirectConvolution direct) {
    for_each(w.count, [=] __device__(size_t i) {
        float total = 0;
        transform<Transform>(
            [&](unsigned row, unsigned column) {
                return points[(row * Transform::from + column) * w.count + i];
            },
            [&](unsigned row, unsigned column, float value) { total += w.at(i, row, column) = value; });
        if (is_finite(total))
            return;
        size_t output = i;
        const size_t input = w.length.divmod(output);
#pragma unroll 1
        for (unsigned tap = 0; tap < Transform::to * Transform::to; tap++)
            w.at(i, tap / Transform::to, tap % Transform::to) = direct.weight_gradient(output, tap, input);
    });
}

// The transforms would greatly magnify TF32's rounding error.
Gemm without_tf32(Gemm gemm) {
    gemm.forbids_tf32 = true;
    return gemm;
}

template <size_t taps>
void convolve(bool is_backward_weights, const ConvolutionShape &s, const float *x, const float *w,
              const float *y, const Epilogue &epilogue) {
    using Transforms = Winograd<tile_side, taps>;
    constexpr size_t points = Transforms::points * Transforms::points;
    const TiledImage source = TiledImage::source(s, x), result = TiledImage::result(s, y);
    const Weights weights(s, w);
    const DirectConvolution direct(s, x, w, y);
    const Workspace source_points(points * source.count), result_points(points * result.count),
        weight_points(points * weights.count);
    const Strided u = Strided::plain(source_points, s.inputs(), source.count),
                  m = Strided::plain(result_points, s.outputs(), result.count),
                  v = Strided::plain(weight_points, weights.length.value, weights.count);
    transform_image<typename Transforms::InputTransform>(source, source_points);
    if (is_backward_weights) {
        transform_image<typename Transforms::template Evaluate<tile_side, false>>(result, result_points);
        run_gemm(without_tf32({points, s.outputs(), s.inputs(), source.tile_count(), v}), m, true, u, false);
        return inverse_transform_weights<typename Transforms::template EvaluateTransposed<taps, true>>(
            weight_points, weights, direct);
    }
    transform_weights<typename Transforms::template Evaluate<taps, true>>(weights, weight_points);
    run_gemm(without_tf32({points, source.tile_count(), s.outputs(), s.inputs(), m}), u, false, v,
             !s.is_transposed);
    inverse_transform_image<typename Transforms::template EvaluateTransposed<tile_side, false>>(
        result_points, result, epilogue, direct);
}

void finish_results(const ConvolutionShape &s, const DirectConvolution direct, const Epilogue epilogue) {
    float *y = const_cast<float *>(direct.y);
    const Positions positions(s.result);
    const bool is_final = epilogue.is_empty();
    for_each_pack(s.batch * elements(s.result), can_vectorize(s.result.channels, y, epilogue.addend),
                  [=] __device__(size_t i, auto pack) {
                      pack = pack.load(y + i);
                      float total = 0;
                      for (size_t lane = 0; lane < pack.size; lane++)
                          total += pack[lane];
                      if (is_final && is_finite(total))
                          return;
                      const Position at = positions[i];
                      if (!is_finite(total)) {
#pragma unroll 1
                          for (size_t lane = 0; lane < pack.size; lane++)
                              y[i + lane] = direct.forward({at.image, at.y, at.x, at.channel + lane});
                          pack = pack.load(y + i);
                      }
                      const auto added = epilogue.addend ? pack.load(epilogue.addend + i) : pack;
                      for (size_t lane = 0; lane < pack.size; lane++)
                          pack[lane] = epilogue(epilogue.of(at.channel + lane), pack[lane], added[lane]);
                      pack.store(y + i);
                  });
}

void finish_weights(const ConvolutionShape &s, const DirectConvolution direct) {
    float *dw = const_cast<float *>(direct.w);
    const Positions positions({s.taps(), 1, s.inputs()});
    for_each(s.result.channels * s.patch(), [=] __device__(size_t i) {
        if (is_finite(dw[i]))
            return;
        const Position at = positions[i];
        dw[i] = direct.weight_gradient(at.image, at.x, at.channel);
    });
}

} // namespace

bool winograd_convolution(Direction pass, const ConvolutionShape &s, const float *x, const float *w,
                          const float *y, const Epilogue &epilogue) {
    const mpsnn_geometry &g = s.geometry;
    const mpsnn_window &k = g.window;
    if (s.groups > 1 || std::min(s.inputs(), s.outputs()) < 16 || k.kernel_height != k.kernel_width ||
        (k.kernel_width != 3 && k.kernel_width != 5) ||
        std::max({k.stride_x, k.stride_y, k.dilation_x, k.dilation_y}) > 1 ||
        std::max(std::abs(g.before_x), std::abs(g.before_y)) > 1 << 20)
        return false;
    const auto run = k.kernel_width == 3 ? convolve<3> : convolve<5>;
    pass == Direction::BackwardData ? run(false, s.transposed(), y, w, x, epilogue)
                                    : run(pass == Direction::BackwardWeights, s, x, w, y, epilogue);
    return true;
}

void finish_after_winograd(Direction pass, const ConvolutionShape &s, const float *x, const float *w,
                           const float *y, const Epilogue &epilogue) {
    if (pass == Direction::BackwardWeights)
        finish_weights(s, {s, x, w, y});
    else if (pass == Direction::Forward)
        finish_results(s, {s, x, w, y}, epilogue);
    else
        finish_results(s.transposed(), {s.transposed(), y, w, x}, epilogue);
}

} // namespace engine::cuda
