// Helpers for elementwise kernels: vectorized loops, filling a tensor, and activation functions (neurons).
#pragma once

#include "formulas/neuron.h"
#include "formulas/sums.h"
#include "parallel_loops.cuh"

namespace engine::cuda {

template <class Floats, class Body>
struct InPacks {
    __device__ void operator()(size_t index) const { body(index * Floats::size, Floats{}); }
    Body body;
};

// Calls body(first index, zeroed pack) for packs that cover `count` floats: of four if vectorized, else one.
template <class Body>
void for_each_pack(size_t count, bool is_vectorized, const Body &body) {
    is_vectorized ? for_each(count / 4, InPacks<Quad, Body>{body})
                  : for_each(count, InPacks<Pack<1>, Body>{body});
}

template <class Body>
struct ResultElements {
    __device__ void operator()(size_t index) const {
        data[index] = stored_as(uint32_t(format), body(positions[index]));
    }
    float *data;
    size_t format;
    Positions positions;
    Body body;
};

// Sets each element of `out` to body(position), rounded to the tensor's format.
template <class Body>
void fill(const Tensor &out, const Body &body) {
    for_each(out.count(), ResultElements<Body>{out.data, out.format, Positions(out.size), body});
}

// Returns a neuron's value and derivative. It is not inlined, because most of its code seldom runs.
__device__ __noinline__ inline Pair any_neuron(uint32_t type, float a, float b, float c, float x) {
    return {neuron_value(type, a, b, c, x), neuron_derivative(type, a, b, c, x)};
}

struct Neuron {
    Neuron() = default;
    explicit Neuron(const mpsnn_neuron &given)
        : type(given.type), a(given.a), b(given.b), c(given.c),
          slopes(type == MPSNN_NEURON_PRELU ? recorder().constants(given.slopes, given.slope_count)
                                            : nullptr),
          channels(slopes ? given.slope_count : 1) {}

    // Returns the value and the derivative. `index` is a channel or an element index; only PReLU needs it.
    __device__ Pair operator()(float x, size_t index) const {
        if (type == MPSNN_NEURON_NONE)
            return {x, 1};
        if (type == MPSNN_NEURON_RELU)
            return as<MPSNN_NEURON_RELU>(x);
        return any_neuron(type, slopes ? slopes[channels.remainder(index)] : a, b, c, x);
    }
    template <uint32_t known>
    __device__ Pair as(float x) const {
        return {neuron_value(known, a, b, c, x), neuron_derivative(known, a, b, c, x)};
    }

    uint32_t type = MPSNN_NEURON_NONE;
    float a = 0, b = 0, c = 0;
    const float *slopes = nullptr;
    Divisor channels;
};

} // namespace engine::cuda
