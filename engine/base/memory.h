// The engine's storage: blocks of memory, and the buffers and images that refer to them.
#pragma once

#include "backend.h"
#include "rules.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <vector>

namespace engine {

class Device;
class MemoryDevice;
Device *current_device();

// Everything that crosses the table. Encoded work copies what it needs, so an object can go at any time.
struct Object {
    virtual ~Object() = default;
    virtual void release_temporary() {}
    virtual size_t state_bytes() const { return 0; } // the bytes of a state

    Device *device = current_device();
};

// A block of a GPU's memory, and the CPU's copy of it, which is made when it is first asked for.
class DeviceBlock {
public:
    virtual ~DeviceBlock() = default;
    virtual std::byte *device_bytes() = 0; // work that asks is sure to find every change that was announced
    virtual std::byte *host_bytes() = 0;
    virtual void did_modify(size_t offset, size_t length) = 0;
    virtual void synchronize(size_t offset, size_t length) = 0; // in running work
};

// Zeroed bytes of the current device, which start on a cache line.
class Memory {
public:
    // A deferred block is allocated by the first work that touches it, so that temporaries which follow one
    // another in a command buffer never exist together.
    enum class When { Now, Deferred };

    // A shared block is in the CPU's memory, whatever the device.
    explicit Memory(size_t length, When when = When::Now, bool is_shared = false);
    // `count` equal parts of one block, which lasts as long as any of them. They are not zeroed.
    static std::vector<std::shared_ptr<Memory>> contiguous_parts(size_t length, size_t count, When when,
                                                                 bool is_shared);
    // Writes that whole block on the CPU's side, given one of its parts.
    void fill_parent(const void *bytes);
    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;
    ~Memory();

    // Where work finds them.
    std::byte *bytes() { return start_ ? start_ : resolve(&DeviceBlock::device_bytes); }
    float *floats(size_t byte_offset = 0) { return reinterpret_cast<float *>(bytes() + byte_offset); }
    // For work that writes all of it, which spares a deferred block its zeros.
    float *floats_to_overwrite();
    // From now on it has the bytes of this block, which is as long.
    void alias(std::shared_ptr<Memory> other);
    size_t length() const { return length_; }
    size_t float_count() const { return length_ / sizeof(float); }
    bool is_deferred() const { return when_ == When::Deferred; }

    // The CPU's side of managed storage. With one copy it is the same bytes, and the next two do nothing.
    std::byte *host_bytes() { return start_ ? start_ : resolve(&DeviceBlock::host_bytes); }
    void did_modify(size_t offset = 0, size_t length = SIZE_MAX) {
        call_device_block(&DeviceBlock::did_modify, offset, length);
    }
    void synchronize() { call_device_block(&DeviceBlock::synchronize, 0, length_); } // in running work
    bool has_two_copies() const;

private:
    void allocate();
    std::byte *resolve(std::byte *(DeviceBlock::*side)());
    void call_device_block(void (DeviceBlock::*call)(size_t, size_t), size_t offset, size_t length);
    void free();

    MemoryDevice &device_;
    size_t length_;
    When when_;
    void *allocation_ = nullptr;
    std::byte *start_ = nullptr; // stays null on a GPU
    std::unique_ptr<DeviceBlock> device_block_;
    bool is_zeroed_ = true, is_shared_;
    std::shared_ptr<Memory> parent_; // of which it is the part at `offset_`
    size_t offset_ = 0;
};

inline float *floats_of(const std::shared_ptr<Memory> &memory) { return memory ? memory->floats() : nullptr; }

// Throws std::bad_alloc at a size that no machine has, long before it or a few sums of it could overflow.
size_t checked_product(std::initializer_list<size_t> factors);

std::shared_ptr<Memory> make_floats(size_t count, Memory::When when = Memory::When::Now);
// Not zeroed, and likely to be memory that other work has just given back.
std::shared_ptr<Memory> uninitialized_floats(size_t count);

// Keeps the last block that came back, so that work which repeats touches no fresh pages.
class Recycler {
public:
    // The contents are unspecified. The block may outlive this, and be dropped on any thread.
    std::shared_ptr<Memory> take(size_t floats);

private:
    struct Spare {
        ~Spare() { delete block.load(); }
        std::atomic<Memory *> block{nullptr};
    };
    std::shared_ptr<Spare> spare_ = std::make_shared<Spare>();
};

struct Buffer final : Object {
    explicit Buffer(std::shared_ptr<Memory> block) : memory(std::move(block)) {}
    std::shared_ptr<Memory> memory;
};

struct TemporaryBuffer final : Object {
    explicit TemporaryBuffer(Buffer *temporary) : buffer(temporary) {}
    void release_temporary() override { buffer->memory.reset(); }
    Buffer *buffer;
};

inline size_t elements(const mpsnn_size &size) { return size.width * size.height * size.channels; }

// Pixels are stored densely, channels last. Apple's slices of four channels only say where a view starts.
struct Image final : Object {
    Image() = default;
    Image(mpsnn_size image_size, uint64_t images, uint32_t image_format, Memory::When when,
          bool is_shared = false);
    // They lie side by side, and the caller will write them whole.
    static std::vector<Image> batch(mpsnn_size size, size_t count, uint32_t format, Memory::When when,
                                    uint64_t images_in_each = 1, bool is_shared = false);
    // The values of one of the images that it holds, if work can use them as they lie. Else null.
    float *as_floats(uint64_t index) const;
    void release_temporary() override { memory.reset(); }
    uint32_t stored_format() const { return is_widened ? uint32_t{MPSNN_FORMAT_FLOAT32} : format; }

    Image view(uint64_t slice, uint64_t channels) const;
    // The rest works on the CPU's side.
    void read(const mpsnn_box &box, void *bytes) const;
    void write(const mpsnn_box &box, const void *bytes) const;
    // As float32. Without a box, the whole first image.
    void load(const mpsnn_box &box, float *values) const;
    void store(const mpsnn_box &box, const float *values) const;
    void load(float *values) const { load({0, 0, 0, 0, size}, values); }
    void store(const float *values) const { store({0, 0, 0, 0, size}, values); }

    std::shared_ptr<Memory> memory;
    mpsnn_size size{};
    uint32_t format = 0;
    uint64_t stored_channels = 0, first_slice = 0;
    // A temporary in half precision keeps its rounded values as float32, so that no kernel converts them.
    bool is_widened = false;
};

// The same few images of each of some MPSImages, which it does not own.
struct Batch {
    const Image *images;
    size_t size, first = 0, each = 1;

    size_t count() const { return size * each; }
    // Their values, if these are the whole box, as float32 and side by side. Else null.
    float *as_floats(const mpsnn_size &box) const;
};

struct Labels final : Object {
    Image labels, weights, loss; // `weights` has no memory when there are none
};

template <class T>
T &as(void *object) {
    return *static_cast<T *>(static_cast<Object *>(object));
}

inline void *to_handle(std::unique_ptr<Object> object) { return object.release(); }

} // namespace engine
