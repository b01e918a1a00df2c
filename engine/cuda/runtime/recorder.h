// One GPU's memory, and the command buffer that is running on it. Its pieces record their launches here, and
// all of those start together.
#pragma once

#include "base/memory.h"
#include "cuda/runtime/allocator.h"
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
class Batched {
public:
    virtual ~Batched() = default;
    virtual void launch() = 0;
};

class Recorder {
public:
    explicit Recorder(const Card &its_card);

    // ---- From any thread ----
    const Card card;
    const std::unique_ptr<Stream> stream;
    Pool own, pinned;

    // ---- The rest is for running work ----
    void begin();
    bool finish(double seconds); // see Device
    // If the GPU is full, it runs what has been recorded, which frees the temporaries that have ended.
    std::byte *take_temporary(size_t length);

    template <class Argument>
    void launch(const Launch &launch, Argument argument) {
#if !defined(__CUDA_ARCH__) && __has_builtin(__builtin_clear_padding)
        if constexpr (std::is_trivially_copyable_v<Argument>) // or a replay would take it for a change
            __builtin_clear_padding(&argument);
#endif
        send_downloads();
        script_.add(launch, &argument, sizeof argument);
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
        return values && count ? static_cast<const T *>(keep(values, count * sizeof(T))) : nullptr;
    }
    template <class T>
    const T *constants(const std::vector<T> &values) {
        return constants(values.data(), values.size());
    }

    static bool is_worth_timing(double flops);
    // Records the fastest of several ways to do one thing, which it times once for each key. way(i) returns
    // false if that way cannot do it; way 0 always can. None may read what it writes.
    void choose(const std::string &key, size_t ways, const std::function<bool(size_t)> &way);

    // Adds what describe() returns, which is work on the blocks that it reaches. The batch is launched before
    // any other work reaches one of them, or at the end. It must keep them alive until then.
    template <class Batch, class Describe>
    void add_to_batch(const Describe &describe) {
        std::vector<uint64_t *> reached;
        const std::unique_ptr<Recorder, void (*)(Recorder *)> noting(
            this, [](Recorder *self) { self->reached_ = nullptr; });
        reached_ = &reached;
        auto entry = describe();
        if (!batch_)
            batch_ = std::make_unique<Batch>();
        dynamic_cast<Batch &>(*batch_).add(std::move(entry));
        for (uint64_t *mark : reached)
            *mark = batch_number_;
    }
    // Each block has a mark, which starts as 0.
    void note_reach(uint64_t &mark) {
        if (mark == batch_number_)
            launch_batch();
        if (reached_)
            reached_->push_back(&mark);
    }

    // Zeros, which a kernel may count in and must leave as zeros.
    static constexpr size_t counter_count = 2048;
    unsigned *counters() const { return counters_; }
    // A kernel sets this at an index outside its matrix, which fails the command buffer.
    int *refusal() const { return refusal_; }

private:
    struct Page {
        std::byte *host, *own;
        size_t length, used = 0;
    };

    static void append(std::vector<Transfer> &list, const Transfer &transfer);
    Transfer reserve(size_t length); // from the pinned side of a page to its own
    const void *keep(const void *bytes, size_t length);
    void send(const std::vector<Transfer> &transfers, bool comes_first);
    void send_downloads();
    void launch_batch();
    void start(bool may_replay);
    void drain();
    void end();
    double seconds_of(const std::function<bool()> &way);

    Script script_;
    Replays replays_;
    std::vector<Transfer> zeros_, uploads_, downloads_;
    std::unique_ptr<Batched> batch_;
    uint64_t batch_number_ = 1;
    std::vector<uint64_t *> *reached_ = nullptr;
    std::vector<Page> pages_;
    std::unordered_map<std::string, size_t> choices_;
    unsigned *counters_;
    int *refusal_;
    enum class Stage { Idle, Recording, Started } stage_ = Stage::Idle;
    std::exception_ptr failure_; // of a launch
};

// That of the current device.
Recorder &recorder();

// The kernel takes a pointer to `count` transfers, none longer than this.
constexpr size_t longest_transfer = 16 << 10;
struct Transfers {
    const Transfer *list;
    size_t count;
};
Launch transfer_launch(size_t count);
void fill_with_zeros(std::byte *to, size_t length);

std::unique_ptr<DeviceBlock> make_block(Recorder &recorder, size_t length, bool is_zeroed, bool is_shared);

} // namespace engine::cuda
