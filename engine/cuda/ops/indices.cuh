// Index arithmetic for kernels: fast division, NHWC positions, and vector loads and stores.
#pragma once

#include "cuda/kernels.h"

namespace engine::cuda {

// GPUs cannot divide integers natively, so this multiplies by a reciprocal (Granlund and Montgomery, 1994).
class Divisor {
public:
    static constexpr size_t limit = size_t{1} << 31;

    Divisor(size_t its_value = 1) : value(its_value) {
        while (value < limit && (size_t{1} << shift_) < value)
            shift_++;
        if (value > 0 && value < limit)
            factor_ = static_cast<uint32_t>((((size_t{1} << shift_) - value) << 32) / value + 1);
    }

    // Returns the remainder and leaves the quotient in `index`. Here both numbers must be below `limit`.
    __device__ uint32_t divmod(uint32_t &index) const {
        const uint32_t before = index;
        index = (static_cast<uint32_t>(uint64_t{index} * factor_ >> 32) + index) >> shift_;
        return before - index * static_cast<uint32_t>(value);
    }
    __device__ size_t divmod(size_t &index) const {
        const size_t before = index;
        if ((index | value) >= limit)
            return before - (index = quotient(index, value)) * value;
        auto small = static_cast<uint32_t>(index);
        const uint32_t remainder = divmod(small);
        index = small;
        return remainder;
    }
    __device__ size_t remainder(size_t index) const { return divmod(index); }

    size_t value;

private:
    __device__ __noinline__ static size_t quotient(size_t above, size_t below) { return above / below; }

    uint32_t factor_ = 0, shift_ = 0;
};

struct Position {
    size_t image, y, x, channel;
};

// Converts an element's index in a dense NHWC batch to its Position.
struct Positions {
    explicit Positions(const mpsnn_size &size)
        : channels(size.channels), width(size.width), height(size.height) {}
    __device__ Position operator[](size_t index) const {
        const size_t channel = channels.divmod(index), x = width.divmod(index), y = height.divmod(index);
        return {index, y, x, channel};
    }

    Divisor channels, width, height;
};

// Adjacent floats that one instruction loads or stores. A Quad is the equivalent of float4.
template <size_t count>
struct alignas(count * sizeof(float)) Pack {
    __device__ static Pack load(const float *from) { return *reinterpret_cast<const Pack *>(from); }
    __device__ void store(float *to) const { *reinterpret_cast<Pack *>(to) = *this; }
    __device__ float &operator[](size_t lane) { return lanes[lane]; }
    __device__ float operator[](size_t lane) const { return lanes[lane]; }

    static constexpr size_t size = count;
    float lanes[count];
};
using Quad = Pack<4>;

// Whether arrays may be accessed as Quads, given their starts and a length that divides all their runs.
template <class... Pointers>
bool can_vectorize(size_t run, const Pointers *...starts) {
    return run % 4 == 0 && (... && (reinterpret_cast<uintptr_t>(starts) % sizeof(Quad) == 0));
}

struct Pair {
    float first, second;
};

} // namespace engine::cuda
