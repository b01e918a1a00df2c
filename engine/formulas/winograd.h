// One-dimensional Winograd transforms, at the points 0, infinity and pairs of opposite sign. With B =
// InputTransform, E = Evaluate, E' = EvaluateTransposed, S the scales and * an elementwise multiplication:
//     y = E'(S E(w) * B(x)),    dw = E'(S E(dy) * B(x)).
// The element type is a template parameter, so that a kernel can pass SIMD vectors.
#pragma once

#include "formats.h"

#include <cstddef>

#define MPSNN_PRAGMA(text) _Pragma(#text)
#ifdef __CUDACC__
#define MPSNN_UNROLL(count) // nvcc unrolls these loops by itself
#else
#define MPSNN_UNROLL(count) MPSNN_PRAGMA(GCC unroll count)
#endif

namespace engine {

// F(outputs, taps): a tile of `outputs` results reads `points` pixels.
template <size_t its_outputs, size_t its_taps>
struct Winograd {
    static constexpr size_t outputs = its_outputs, taps = its_taps, points = outputs + taps - 1;
    static constexpr size_t pairs = points / 2 - 1;
    static_assert(points == 4 || points == 6 || points == 8);

    // These points have a few times less rounding error than the usual 1, 2 and 1/2.
    static constexpr float root(size_t pair) {
        constexpr float roots[3][3] = {{1}, {0.625f, 1.5f}, {0.5625f, 1, 1.75f}};
        return roots[pairs - 1][pair];
    }

    static constexpr float power(size_t pair, size_t exponent) {
        return exponent == 0 ? 1 : root(pair) * power(pair, exponent - 1);
    }

    // The scale of one pair of points, or of the point 0 if `pair` equals `pairs`.
    static constexpr float scale(size_t pair) {
        const double square = pair < pairs ? power(pair, 2) : 0;
        double product = 1;
        for (size_t other = 0; other < pairs; other++)
            product *= other == pair ? 2 * square : square - power(other, 2);
        return static_cast<float>(1 / product);
    }

    // Tables force compile-time evaluation, which a plain call of a constexpr function does not.
    struct Constants {
        constexpr Constants() {
            for (size_t pair = 0; pair <= pairs; pair++)
                scales[pair] = scale(pair);
            for (size_t pair = 0; pair < pairs; pair++)
                for (size_t exponent = 0; exponent < points; exponent++)
                    powers[pair][exponent] = power(pair, exponent);
        }
        float scales[pairs + 1] = {}, powers[pairs][points] = {};
    };

    struct InputTransform {
        static constexpr size_t from = points, to = points;

        // Convolves every second value with the polynomial whose roots are the squared points but one.
        template <class T>
        [[gnu::always_inline]] MPSNN_HOST_DEVICE static void reduce(const T *x, size_t skipped, T &result) {
            constexpr Constants k;
            T terms[pairs + 1];
            size_t count = skipped < pairs ? pairs : pairs + 1;
            MPSNN_UNROLL(4)
            for (size_t i = 0; i < count; i++)
                terms[i] = x[2 * i];
            MPSNN_UNROLL(3)
            for (size_t pair = 0; pair < pairs; pair++) {
                count -= pair != skipped;
                MPSNN_UNROLL(3)
                for (size_t i = 0; i < pairs; i++)
                    if (pair != skipped && i < count)
                        terms[i] = terms[i + 1] - k.powers[pair][2] * terms[i];
            }
            result = terms[0];
        }

        template <class T>
        [[gnu::always_inline]] MPSNN_HOST_DEVICE static void apply(const T *x, T *v) {
            constexpr Constants k;
            reduce(x, pairs, v[0]);
            reduce(x + 1, pairs, v[points - 1]);
            MPSNN_UNROLL(3)
            for (size_t pair = 0; pair < pairs; pair++) {
                T even, odd;
                reduce(x + 2, pair, even);
                reduce(x + 1, pair, odd);
                v[2 * pair + 1] = even + k.powers[pair][1] * odd;
                v[2 * pair + 2] = even - k.powers[pair][1] * odd;
            }
        }
    };

    // Evaluates the polynomial with `count` coefficients at each point. Only the weights are scaled.
    template <size_t count, bool is_scaled>
    struct Evaluate {
        static constexpr size_t from = count, to = points;

        template <class T>
        [[gnu::always_inline]] MPSNN_HOST_DEVICE static void apply(const T *c, T *v) {
            constexpr Constants k;
            v[0] = is_scaled ? k.scales[pairs] * c[0] : c[0];
            v[points - 1] = c[count - 1];
            MPSNN_UNROLL(3)
            for (size_t pair = 0; pair < pairs; pair++) {
                const float factor = is_scaled ? k.scales[pair] : 1;
                T halves[] = {factor * c[0], factor * k.powers[pair][1] * c[1]};
                MPSNN_UNROLL(4)
                for (size_t j = 2; j < count; j++)
                    halves[j % 2] += factor * k.powers[pair][j] * c[j];
                v[2 * pair + 1] = halves[0] + halves[1];
                v[2 * pair + 2] = halves[0] - halves[1];
            }
        }
    };

    template <size_t count, bool is_scaled>
    struct EvaluateTransposed {
        static constexpr size_t from = points, to = count;

        template <class T>
        [[gnu::always_inline]] MPSNN_HOST_DEVICE static void apply(const T *v, T *c) {
            constexpr Constants k;
            MPSNN_UNROLL(3)
            for (size_t pair = 0; pair < pairs; pair++) {
                const float factor = is_scaled ? k.scales[pair] : 1;
                const T halves[] = {v[2 * pair + 1] + v[2 * pair + 2], v[2 * pair + 1] - v[2 * pair + 2]};
                MPSNN_UNROLL(5)
                for (size_t j = 0; j < count; j++) {
                    const T term = factor * k.powers[pair][j] * halves[j % 2];
                    c[j] = pair == 0 ? term : c[j] + term;
                }
            }
            c[0] += is_scaled ? k.scales[pairs] * v[0] : v[0];
            c[count - 1] += v[points - 1];
        }
    };
};

} // namespace engine
