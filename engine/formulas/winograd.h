// Winograd's minimal filtering along one axis, at the points 0, +-a, infinity and, for 6 values, +-b:
//     y = evaluate' (scale evaluate(w) * spread(x)),    dw = evaluate' scale (evaluate(dy) * spread(x)).
// It is written over any type with arithmetic, so that a kernel can pass vectors.
#pragma once

#include <cstddef>

namespace engine {

// A tile of `outputs` results of a kernel with `taps` reads `points` pixels.
template <size_t its_outputs, size_t its_taps>
struct Winograd {
    static constexpr size_t outputs = its_outputs, taps = its_taps, points = outputs + taps - 1;
    static_assert(points == 4 || points == 6);
    // These lose a few times less to rounding than the usual 1 and 2.
    static constexpr float a = points == 4 ? 1 : 0.625f, b = 1.5f, aa = a * a, bb = b * b;

    static constexpr float power(size_t pair, size_t exponent) {
        return exponent == 0 ? 1 : (pair == 0 ? a : b) * power(pair, exponent - 1);
    }

    static constexpr float scale(size_t point) {
        if (point == points - 1)
            return 1;
        if (points == 4)
            return point == 0 ? -1 / aa : 1 / (2 * aa);
        return 1 / (point == 0 ? aa * bb : point <= 2 ? 2 * aa * (aa - bb) : 2 * bb * (bb - aa));
    }

    struct Spread {
        static constexpr size_t from = points, to = points;

        template <class T>
        [[gnu::always_inline]] static void apply(const T *x, T *v) {
            if constexpr (points == 4) {
                v[0] = x[2] - aa * x[0];
                v[1] = x[2] + a * x[1];
                v[2] = x[2] - a * x[1];
                v[3] = x[3] - aa * x[1];
            } else {
                const T even_a = x[4] - bb * x[2], odd_a = x[3] - bb * x[1], even_b = x[4] - aa * x[2],
                        odd_b = x[3] - aa * x[1];
                v[0] = even_a - aa * (x[2] - bb * x[0]);
                v[1] = even_a + a * odd_a;
                v[2] = even_a - a * odd_a;
                v[3] = even_b + b * odd_b;
                v[4] = even_b - b * odd_b;
                v[5] = x[5] - bb * x[3] - aa * odd_a;
            }
        }
    };

    // The polynomial with `count` coefficients at each point. Those that are scaled are the weights.
    template <size_t count, bool is_scaled>
    struct Evaluate {
        static constexpr size_t from = count, to = points;

        template <class T>
        [[gnu::always_inline]] static void apply(const T *c, T *v) {
            v[0] = is_scaled ? scale(0) * c[0] : c[0];
            v[points - 1] = c[count - 1];
#pragma GCC unroll 2
            for (size_t pair = 0; pair < points / 2 - 1; pair++) {
                const float factor = is_scaled ? scale(2 * pair + 1) : 1;
                T halves[] = {factor * c[0], factor * power(pair, 1) * c[1]};
#pragma GCC unroll 4
                for (size_t j = 2; j < count; j++)
                    halves[j % 2] += factor * power(pair, j) * c[j];
                v[2 * pair + 1] = halves[0] + halves[1];
                v[2 * pair + 2] = halves[0] - halves[1];
            }
        }
    };

    // Its transpose.
    template <size_t count, bool is_scaled>
    struct Collect {
        static constexpr size_t from = points, to = count;

        template <class T>
        [[gnu::always_inline]] static void apply(const T *v, T *c) {
#pragma GCC unroll 2
            for (size_t pair = 0; pair < points / 2 - 1; pair++) {
                const float factor = is_scaled ? scale(2 * pair + 1) : 1;
                const T halves[] = {v[2 * pair + 1] + v[2 * pair + 2], v[2 * pair + 1] - v[2 * pair + 2]};
#pragma GCC unroll 5
                for (size_t j = 0; j < count; j++) {
                    const T term = factor * power(pair, j) * halves[j % 2];
                    c[j] = pair == 0 ? term : c[j] + term;
                }
            }
            c[0] += is_scaled ? scale(0) * v[0] : v[0];
            c[count - 1] += v[points - 1];
        }
    };
};

} // namespace engine
