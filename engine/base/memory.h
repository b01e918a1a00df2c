// The engine's storage: memory blocks on any device, and the buffers and images that refer to them.
#pragma once

#include "backend.h"
#include "formulas/storage.h"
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

// The base of every object that the core holds a handle to. Commands copy what they need from an object, so
// the core may release it at any time.
struct Object {
    virtual ~Object() = default;
    virtual void release() { delete this; }
    virtual void release_temporary() {}
    virtual size_t state_bytes() const { return 0; }

    Device *device = current_device();
};

// A block of GPU memory, and its host copy, which is allocated on first use.
class DeviceBlock {
public:
    virtual ~DeviceBlock() = default;
    virtual std::byte *device_bytes() = 0; // includes every host write reported to did_modify()
    virtual std::byte *host_bytes() = 0;
    virtual void did_modify(size_t offset, size_t length) = 0;
    virtual void synchronize(size_t offset, size_t length) = 0; // downloads; only in a running command
    // From now on other libraries use the device's copy too. Only a running command may call this.
    virtual void lend() {}
};

// A zeroed block on the current device, aligned to a cache line.
class Memory {
public:
    // A deferred block is allocated by the first command that touches it. Temporaries that follow one another
    // in a command buffer therefore never exist at the same time.
    enum class When { Now, Deferred };

    // A shared block lives in host memory on every device.
    explicit Memory(size_t length, When when = When::Now, bool is_shared = false);
    // Refers to the memory of another library, which `owner` keeps alive.
    Memory(void *address, size_t length, std::shared_ptr<void> owner);
    // The block is not zeroed, and on the CPU usually comes from the block cache.
    static std::shared_ptr<Memory> uninitialized(size_t length, When when, bool is_shared = false);
    // Makes one of the equal parts of `parent`, which lives as long as any part.
    static std::shared_ptr<Memory> part_of(const std::shared_ptr<Memory> &parent, size_t index, size_t count);
    // The outermost parent of a block, and the block's offset in it.
    static std::pair<std::shared_ptr<Memory>, size_t> whole_block(std::shared_ptr<Memory> block);
    // Overwrites the host copy of a block that holds `count` images.
    void fill(size_t count, mpsnn_batch_fill write, const void *context);
    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;
    ~Memory();

    // The address that the device's kernels use.
    std::byte *bytes() { return start_ ? start_ : resolve(&DeviceBlock::device_bytes); }
    float *floats(size_t byte_offset = 0) { return reinterpret_cast<float *>(bytes() + byte_offset); }
    // For a caller that overwrites the whole block. A deferred block then skips its zero fill.
    float *floats_to_overwrite();
    // Frees this block's bytes and refers to those of `other`, which has the same length.
    void alias(std::shared_ptr<Memory> other);
    size_t length() const { return length_; }
    size_t float_count() const { return length_ / sizeof(float); }
    bool is_deferred() const { return when_ == When::Deferred; }

    // The host copy of managed storage. With only one copy, did_modify() and synchronize() do nothing.
    std::byte *host_bytes() { return start_ ? start_ : resolve(&DeviceBlock::host_bytes); }
    void did_modify(size_t offset = 0, size_t length = SIZE_MAX) {
        call_device_block(&DeviceBlock::did_modify, offset, length);
    }
    // Only a running command may call this.
    void synchronize() { call_device_block(&DeviceBlock::synchronize, 0, length_); }
    // See DeviceBlock::lend(). The block must not be a part.
    void lend() {
        if (device_block_)
            device_block_->lend();
    }
    bool has_two_copies() const;
    bool is_shared() const { return is_shared_; }

    // In an image's block, the channels that fill up its last slice. Null until a view includes one of them.
    std::shared_ptr<Memory> padding;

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
    std::shared_ptr<Memory> parent_; // if set, this block is the part of `parent_` at `offset_`
    size_t offset_ = 0;
    std::shared_ptr<void> owner_; // null unless the bytes are another library's
};

inline float *floats_of(const std::shared_ptr<Memory> &memory) { return memory ? memory->floats() : nullptr; }

// Multiplies sizes. Throws std::bad_alloc above 2^56, so that adding a few results cannot overflow.
size_t checked_product(std::initializer_list<size_t> factors);

std::shared_ptr<Memory> make_floats(size_t count, Memory::When when = Memory::When::Now);
// The block is not zeroed, and usually comes from the block cache.
std::shared_ptr<Memory> uninitialized_floats(size_t count);

// Keeps the last freed block for reuse, so that repeated work touches no fresh pages.
class Recycler {
public:
    // The contents are unspecified. The block may outlive the recycler, and any thread may release it.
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
    void retain() { references++; }
    void release() override {
        if (--references == 0)
            delete this;
    }

    std::shared_ptr<Memory> memory;
    std::atomic<size_t> references{1};
};

// The handle through which the core frees a temporary buffer's memory when its read count reaches 0.
struct TemporaryBuffer final : Object {
    explicit TemporaryBuffer(Buffer *temporary) : buffer(temporary) {}
    void release_temporary() override { buffer->memory.reset(); }
    Buffer *buffer;
};

inline size_t elements(const mpsnn_size &size) { return size.width * size.height * size.channels; }

// Pixels are stored densely in NHWC order. Apple's slices of four channels only say where a view starts. A
// texture is a view whose images are the slices. The channels that pad the last slice have their own block.
struct Image final : Object {
    Image() = default;
    Image(mpsnn_size image_size, uint64_t images, uint32_t image_format, Memory::When when,
          bool is_shared = false);
    // Makes one Image that holds a whole batch. It is not zeroed, so the caller must write all of it.
    static Image batch(mpsnn_size size, size_t count, uint32_t format, Memory::When when,
                       bool is_shared = false);
    // The same in an existing block.
    static Image batch_over(std::shared_ptr<Memory> block, mpsnn_size size, uint32_t format);
    // Cuts a batch into equal parts, which are contiguous in memory.
    std::vector<Image> split(size_t count) const;
    // The values of image `index` if kernels can use them in place (float32, and not a view). Otherwise null.
    float *as_floats(uint64_t index) const;
    void release_temporary() override { memory = padding = nullptr; }
    uint32_t stored_format() const { return is_widened ? uint32_t{MPSNN_FORMAT_FLOAT32} : format; }

    Image view(uint64_t slice, uint64_t slice_count, uint64_t channels) const;
    Image view(const mpsnn_texture_slices &slices) const;
    // Where a channel is stored: in `block`, at `index` for the first pixel and `depth` further for each next
    // one. `count` stored channels, including this one, lie side by side.
    struct Place {
        const std::shared_ptr<Memory> &block;
        uint64_t index, depth, count;
    };
    Place locate(uint64_t image, uint64_t channel) const;
    // The remaining methods work on the host copy. These two copy the stored codes unchanged.
    void read(const mpsnn_box &box, void *bytes) const;
    void write(const mpsnn_box &box, const void *bytes) const;
    // These convert to and from float32. Without a box, they cover the whole first image.
    void load(const mpsnn_box &box, float *values) const;
    void store(const mpsnn_box &box, const float *values) const;
    void load(float *values) const { load({0, 0, 0, 0, size}, values); }
    void store(const float *values) const { store({0, 0, 0, 0, size}, values); }

    std::shared_ptr<Memory> memory, padding; // `padding` is null unless this view includes such channels
    mpsnn_size size{};
    uint32_t format = 0;
    ColorEncoding color;
    uint64_t stored_channels = 0, first_slice = 0;
    // A half-precision temporary stores its rounded values as float32, so that no kernel converts them.
    bool is_widened = false;
};

// Images `first` to `first + each` of each of `size` MPSImages. A Batch does not own its images.
struct Batch {
    const Image *images;
    size_t size, first = 0, each = 1;

    size_t count() const { return size * each; }
    // The values in place, if each image is exactly the box and all are contiguous float32. Otherwise null.
    float *as_floats(const mpsnn_size &box) const;
};

struct Labels final : Object {
    Image labels, weights, loss; // `weights` has no memory if there are none; all three may hold a batch
};

template <class T>
T &as(void *object) {
    return *static_cast<T *>(static_cast<Object *>(object));
}

inline void *to_handle(std::unique_ptr<Object> object) { return object.release(); }

} // namespace engine
