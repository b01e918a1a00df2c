// Plain loops in place of engine/cuda/native/parallel_loops.cuh.
#pragma once

#define __device__
#define __forceinline__ inline
#define __noinline__

#include "cuda/ops/indices.cuh"
#include "formulas/soft_max.h"

#include <cstring>

namespace engine::cuda {

// The stand-in's stream calls a kernel with a copy of the argument's bytes.
using Kernel = void (*)(const void *argument);

template <class Work>
void launch(size_t count, const Work &work) {
    static_assert(std::is_trivially_copy_constructible_v<Work>);
    const Kernel kernel = [](const void *argument) {
        alignas(Work) std::byte aligned[sizeof(Work)];
        std::memcpy(aligned, argument, sizeof(Work));
        (*reinterpret_cast<const Work *>(aligned))();
    };
    if (count > 0)
        recorder().launch({reinterpret_cast<const void *>(kernel), unsigned(ceil_div(count, 256)), 256},
                          work);
}

// The loop runs backwards, to expose a kernel that depends on the order of its threads.
template <class Body>
void for_each(size_t count, const Body &body) {
    launch(count, [=] {
        for (size_t i = count; i-- > 0;)
            body(i);
    });
}

using Team = SingleThread;

template <class Body>
void for_each_in_teams(size_t count, const Body &body) {
    for_each(count, [=](size_t index) { body(Team{}, index); });
}

template <class Prepare, class Term, class Finish>
void sum_columns(size_t sets, size_t rows, size_t columns, const Prepare &prepare, const Term &term,
                 const Finish &finish) {
    for_each(sets * columns, [=](size_t i) {
        const auto prepared = prepare(i / columns, i % columns);
        double first = 0, second = 0;
        for (size_t row = 0; row < rows; row++) {
            const Pair pair = term(prepared, row);
            first += pair.first;
            second += pair.second;
        }
        finish(i / columns, i % columns, first, second);
    });
}

} // namespace engine::cuda
