// One GPU's memory, and the command buffer that is running on it. Its pieces record their launches here, and
// all of those start together.
#pragma once

#include "base/memory.h"
#include "cuda/runtime/caching_allocator.h"
#include "cuda/runtime/launch_list.h"

#include <unordered_map>

namespace engine::cuda {

// Between pinned memory and the GPU's, in either direction.
struct Transfer {
    std::byte *to;
    const std::byte *from; // null for zeros
    size_t length;
};

// Small launches that can wait, and then go as one.
class LaunchBatch {
public:
    virtual ~LaunchBatch() = default;
    virtual void launch() = 0;
};

class Recorder {
public:
    explicit Recorder(const GpuInfo &its_gpu);

    // ---- From any thread ----
    const GpuInfo gpu;
    const std::unique_ptr<Stream> stream;
    CachingAllocator device_memory, pinned_memory;

    // ---- The rest is for running work ----
    void begin();
    bool finish(double seconds); // see Device
    // If the GPU is full, it runs what has been recorded, which frees the temporaries that have ended.
    std::byte *allocate_temporary(size_t length);

    template <class Argument>
    void launch(const Launch &launch, Argument argument) {
#if !defined(__CUDA_ARCH__) && __has_builtin(__builtin_clear_padding)
        if constexpr (std::is_trivially_copyable_v<Argument>) // or a replay would take it for a change
            __builtin_clear_padding(&argument);
#endif
        record_downloads();
        launch_list_.add(launch, &argument, sizeof argument);
    }
    void call(const std::string &key, std::function<void(void *stream)> library);

    // Zeros and then uploads come before every launch, and a download comes in its place. One kernel does
    // many.
    void upload(const Transfer &transfer) { append(transfer.from ? uploads_ : zeros_, transfer); }
    void download(const Transfer &transfer) { append(downloads_, transfer); }

    // A copy on the GPU that lasts as long as the command buffer. Work that repeats finds it in the same
    // place, so a replay needs no change for what is passed this way.
    template <class T>
    const T *constants(const T *values, size_t count) {
        return values && count ? static_cast<const T *>(stage_constants(values, count * sizeof(T))) : nullptr;
    }
    template <class T>
    const T *constants(const std::vector<T> &values) {
        return constants(values.data(), values.size());
    }

    static bool should_autotune(double flops);
    // Records the fastest of several ways to do one thing, which it times once for each key. way(i) returns
    // false if that way cannot do it; way 0 always can. None may read what it writes.
    void autotune(const std::string &key, size_t algorithm_count, const std::function<bool(size_t)> &record);

    // Adds what describe() returns, which is work on the blocks that it reaches. The batch is launched before
    // any other work reaches one of them, or at the end. It must keep them alive until then.
    template <class BatchType, class Describe>
    void add_to_batch(const Describe &describe) {
        std::vector<uint64_t *> accessed;
        const std::unique_ptr<Recorder, void (*)(Recorder *)> reset_at_exit(
            this, [](Recorder *self) { self->accessed_ = nullptr; });
        accessed_ = &accessed;
        auto entry = describe();
        if (!batch_)
            batch_ = std::make_unique<BatchType>();
        dynamic_cast<BatchType &>(*batch_).add(std::move(entry));
        for (uint64_t *batch_tag : accessed)
            *batch_tag = batch_number_;
    }
    // Each block has a mark, which starts as 0.
    void note_access(uint64_t &batch_tag) {
        if (batch_tag == batch_number_)
            launch_batch();
        if (accessed_)
            accessed_->push_back(&batch_tag);
    }

    // Zeros, which a kernel may count in and must leave as zeros.
    static constexpr size_t counter_count = 2048;
    unsigned *counters() const { return counters_; }
    // A kernel sets this at an index outside its matrix, which fails the command buffer.
    int *index_error_flag() const { return index_error_flag_; }

private:
    struct Page {
        std::byte *host, *device;
        size_t length, used = 0;
    };

    static void append(std::vector<Transfer> &list, const Transfer &transfer);
    Transfer reserve(size_t length); // from the pinned side of a page to its own
    const void *stage_constants(const void *bytes, size_t length);
    void record_transfers(const std::vector<Transfer> &transfers, bool comes_first);
    void record_downloads();
    void launch_batch();
    void submit(bool may_use_graph);
    void drain();
    void clear_lists();
    void end();
    double time_algorithm(const std::function<bool()> &record);

    LaunchList launch_list_;
    GraphCache graph_cache_;
    std::vector<Transfer> zeros_, uploads_, downloads_;
    std::unique_ptr<LaunchBatch> batch_;
    uint64_t batch_number_ = 1;
    std::vector<uint64_t *> *accessed_ = nullptr;
    std::vector<Page> pages_;
    std::unordered_map<std::string, size_t> best_algorithms_;
    unsigned *counters_;
    int *index_error_flag_;
    enum class Status { Idle, Recording, Started } status_ = Status::Idle;
    std::exception_ptr failure_; // of a launch
};

// That of the current device.
Recorder &recorder();

// The kernel takes a pointer to `count` transfers, none longer than this.
constexpr size_t max_transfer_bytes = 16 << 10;
struct Transfers {
    const Transfer *list;
    size_t count;
};
Launch transfer_launch(size_t count);
void fill_with_zeros(std::byte *to, size_t length);

std::unique_ptr<DeviceBlock> make_block(Recorder &recorder, size_t length, bool is_zeroed, bool is_shared);

} // namespace engine::cuda
