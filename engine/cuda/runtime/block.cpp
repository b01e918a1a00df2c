// Apple's storage modes on a GPU.
#include "cuda/runtime/recorder.h"
#include "runtime/device.h"

#include <cstring>

namespace engine::cuda {
namespace {

// A longer change starts on its way at once. Shorter ones wait for work that needs them, and go together.
constexpr size_t longest_deferred = 32 << 10;

// Shared storage is pinned memory, which the GPU reaches over the bus.
class SharedBlock final : public DeviceBlock {
public:
    SharedBlock(Recorder &recorder, size_t length, bool is_zeroed)
        : recorder_(recorder), length_(length), bytes_(recorder.pinned.take(length, false)) {
        if (is_zeroed)
            std::memset(bytes_, 0, length);
    }
    ~SharedBlock() override { recorder_.pinned.give_back(bytes_, length_); }

    std::byte *device_bytes() override {
        if (Device::is_running_work())
            recorder_.note_reach(mark_);
        return bytes_;
    }
    std::byte *host_bytes() override { return bytes_; }
    void did_modify(size_t, size_t) override {}
    void synchronize(size_t, size_t) override {}

private:
    Recorder &recorder_;
    uint64_t mark_ = 0;
    size_t length_;
    std::byte *bytes_;
};

// Managed storage, or private storage as long as nobody asks for the CPU's copy.
class Block final : public DeviceBlock {
public:
    Block(Recorder &recorder, size_t length, bool is_zeroed)
        : recorder_(recorder), length_(length), is_zeroed_(is_zeroed),
          is_temporary_(Device::is_running_work()),
          own_(is_temporary_ ? recorder.take_temporary(length) : recorder.own.take(length, false)),
          owes_zeros_(is_zeroed), is_behind_(is_zeroed) {}
    ~Block() override {
        recorder_.own.give_back(own_, length_);
        recorder_.pinned.give_back(host_, length_);
    }

    std::byte *device_bytes() override {
        if (!Device::is_running_work())
            return own_;
        recorder_.note_reach(mark_);
        if (is_behind_)
            catch_up();
        return own_;
    }

    std::byte *host_bytes() override {
        const std::lock_guard lock(mutex_);
        if (!host_) {
            host_ = recorder_.pinned.take(length_, false);
            if (is_zeroed_)
                std::memset(host_, 0, length_);
        }
        return host_;
    }

    void did_modify(size_t offset, size_t length) override {
        const std::byte *from = host_bytes();
        const std::lock_guard lock(mutex_);
        if (owes_zeros_ && length_ <= longest_deferred)
            note(0, length_); // the CPU's copy has them
        else if (owes_zeros_ && length < length_)
            recorder_.stream->upload(own_, nullptr, length_);
        owes_zeros_ = false;
        if (length > longest_deferred)
            recorder_.stream->upload(own_ + offset, from + offset, length);
        else
            note(offset, offset + length);
    }

    void synchronize(size_t offset, size_t length) override {
        recorder_.download({host_bytes() + offset, device_bytes() + offset, length});
    }

private:
    // Between two changes the GPU's copy may be the newer one, so only those that touch are joined.
    void note(size_t begin, size_t end) {
        auto first = changes_.upper_bound(begin);
        if (first != changes_.begin() && std::prev(first)->second >= begin)
            begin = (--first)->first;
        const auto after = changes_.upper_bound(end);
        if (first != after)
            end = std::max(end, std::prev(after)->second);
        changes_[begin] = end;
        changes_.erase(changes_.upper_bound(begin), after);
        is_behind_ = true;
    }

    void catch_up() {
        const std::lock_guard lock(mutex_);
        if (owes_zeros_ && is_temporary_) // earlier launches may use the same memory
            fill_with_zeros(own_, length_);
        else if (owes_zeros_ && length_ > longest_deferred)
            recorder_.stream->upload(own_, nullptr, length_);
        else if (owes_zeros_)
            recorder_.upload({own_, nullptr, length_});
        for (const auto &[begin, end] : changes_)
            recorder_.upload({own_ + begin, host_ + begin, end - begin});
        changes_.clear();
        is_behind_ = owes_zeros_ = false;
    }

    Recorder &recorder_;
    const size_t length_;
    const bool is_zeroed_, is_temporary_;
    std::byte *const own_;
    std::mutex mutex_;
    std::byte *host_ = nullptr;
    std::map<size_t, size_t> changes_; // from where to where
    uint64_t mark_ = 0;
    bool owes_zeros_;
    std::atomic<bool> is_behind_;
};

} // namespace

std::unique_ptr<DeviceBlock> make_block(Recorder &recorder, size_t length, bool is_zeroed, bool is_shared) {
    if (is_shared)
        return std::make_unique<SharedBlock>(recorder, length, is_zeroed);
    return std::make_unique<Block>(recorder, length, is_zeroed);
}

} // namespace engine::cuda
