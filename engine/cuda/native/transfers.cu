// One kernel that performs many small copies between pinned and GPU memory, with a block for each copy.
#include "parallel_loops.cuh"

namespace engine::cuda {
namespace {

// A thread issues several loads before any store, because each load may cross the bus.
template <class Word>
__device__ void move(const Transfer &transfer) {
    constexpr unsigned together = 4;
    const auto *from = reinterpret_cast<const Word *>(transfer.from);
    const size_t count = transfer.length / sizeof(Word);
    for (size_t first = threadIdx.x; first < count; first += together * block_threads) {
        Word words[together] = {};
#pragma unroll
        for (unsigned i = 0; i < together; i++)
            if (from && first + i * block_threads < count)
                words[i] = from[first + i * block_threads];
#pragma unroll
        for (unsigned i = 0; i < together; i++)
            if (first + i * block_threads < count)
                reinterpret_cast<Word *>(transfer.to)[first + i * block_threads] = words[i];
    }
}

__global__ void __launch_bounds__(block_threads) transfer_all(const Transfers transfers) {
    __shared__ Transfer transfer;
    if (blockIdx.x >= transfers.count)
        return;
    if (threadIdx.x < sizeof transfer / sizeof(size_t))
        reinterpret_cast<size_t *>(&transfer)[threadIdx.x] =
            reinterpret_cast<const size_t *>(transfers.list + blockIdx.x)[threadIdx.x];
    __syncthreads();
    const size_t bits =
        reinterpret_cast<size_t>(transfer.to) | reinterpret_cast<size_t>(transfer.from) | transfer.length;
    bits % 16 == 0  ? move<uint4>(transfer)
    : bits % 4 == 0 ? move<uint32_t>(transfer)
                    : move<uint8_t>(transfer);
}

} // namespace

// The grid is rounded up, because `count` depends on which allocations happen to be adjacent, and a different
// grid would change the graph key.
Launch transfer_launch(size_t count) {
    unsigned blocks = 256;
    while (blocks < count)
        blocks *= 4;
    return {reinterpret_cast<const void *>(&transfer_all), blocks, block_threads};
}

} // namespace engine::cuda
