// Allocates memory blocks, and converts pixels between an image's storage format and dense arrays.
#include "base/memory.h"

#include "base/block_cache.h"
#include "base/memory_device.h"
#include "base/memory_limit.h"
#include "base/thread_pool.h"

#include <array>
#include <cstring>
#include <exception>
#include <new>
#include <sys/mman.h>
#include <thread>

namespace engine {
namespace {

constexpr size_t cache_line = 64;

// A large block in small pages causes many TLB misses. Only huge pages wholly inside the block are requested,
// so the block uses no more memory than its length.
void prefer_huge_pages([[maybe_unused]] void *block, [[maybe_unused]] size_t length) {
#if defined(MADV_HUGEPAGE)
    constexpr size_t huge_page = 2 << 20;
    if (const size_t skipped = -reinterpret_cast<uintptr_t>(block) % huge_page; length >= skipped + huge_page)
        madvise(static_cast<std::byte *>(block) + skipped, (length - skipped) / huge_page * huge_page,
                MADV_HUGEPAGE);
#endif
}

enum class Access { Read, Write };

// Calls copy(stored bytes, dense index, count) for each run of elements that is contiguous in both layouts.
// In the dense layout, pixels are `step` elements apart.
template <class Copy>
void for_each_run(const Image &image, const mpsnn_box &box, uint64_t step, Access access, Copy copy) {
    const uint64_t width = image.size.width, unit = mpsnn_element_bytes(image.stored_format());
    for (uint64_t done = 0, count; done < box.size.channels; done += count) {
        const Image::Place place = image.locate(box.image, box.first_channel + done);
        count = std::min(box.size.channels - done, place.count);
        std::byte *host = place.block->host_bytes();
        const uint64_t pixel = place.depth * unit;
        const bool has_gaps = count < place.depth;
        const uint64_t rows_at_once = !has_gaps && box.size.width == width ? box.size.height : 1,
                       pixels = rows_at_once * box.size.width;
        for (uint64_t y = 0; y < box.size.height; y += rows_at_once) {
            const uint64_t stored = place.index * unit + ((box.y + y) * width + box.x) * pixel,
                           dense = y * box.size.width * step + done;
            if (!has_gaps && count == step)
                copy(host + stored, dense, pixels * count);
            else
                for (uint64_t x = 0; x < pixels; x++)
                    copy(host + stored + x * pixel, dense + x * step, count);
            for (uint64_t x = 0; access == Access::Write && x < (has_gaps ? pixels : 1); x++)
                place.block->did_modify(stored + x * pixel, has_gaps ? count * unit : pixels * pixel);
        }
    }
}

bool is_view(const Image &image) { return image.first_slice || image.size.channels != image.stored_channels; }

bool includes_padding(const Image &view, uint64_t slice_count) {
    const uint64_t used = view.stored_channels % 4, stored_slices = mpsnn_slices(view.stored_channels),
                   slices = mpsnn_slices(view.size.channels);
    for (uint64_t i = 0; used && i < slice_count; i++)
        if ((view.first_slice + i + 1) % stored_slices == 0 && view.size.channels - 4 * (i % slices) > used)
            return true;
    return false;
}

template <class Stored, class Value, class Decode>
void decode_all(const Image &image, const mpsnn_box &box, Value *values, Decode decode, uint64_t step = 0) {
    const auto run = [&](const std::byte *bytes, size_t to, size_t count) {
        const auto *stored = reinterpret_cast<const Stored *>(bytes);
        for (size_t i = 0; i < count; i++)
            values[to + i] = static_cast<Value>(decode(stored[i]));
    };
    for_each_run(image, box, step ? step : box.size.channels, Access::Read, run);
}

template <class Stored, class Value, class Encode>
void encode_all(const Image &image, const mpsnn_box &box, const Value *values, Encode encode,
                uint64_t step = 0) {
    const auto run = [&](std::byte *bytes, size_t from, size_t count) {
        auto *stored = reinterpret_cast<Stored *>(bytes);
        for (size_t i = 0; i < count; i++)
            stored[i] = static_cast<Stored>(encode(values[from + i]));
    };
    for_each_run(image, box, step ? step : box.size.channels, Access::Write, run);
}

// Calls body(the box of one stored channel, its index among the box's channels, whether it is sRGB).
template <class Body>
void for_each_color(const Image &image, const mpsnn_box &box, Body body) {
    mpsnn_box one = box;
    one.size.channels = 1;
    for (uint64_t i = 0; i < box.size.channels; i++) {
        one.first_channel = image.color.stored_channel(box.first_channel + i);
        body(one, i, image.color.has_curve(one.first_channel));
    }
}

const std::array<float, 256> &srgb_table() {
    static const auto table = [] {
        std::array<float, 256> values;
        for (size_t code = 0; code < values.size(); code++)
            values[code] = from_srgb(static_cast<float>(code));
        return values;
    }();
    return table;
}

Image without_memory(mpsnn_size size, uint32_t format, Memory::When when) {
    Image image;
    image.size = size;
    image.format = format;
    image.stored_channels = size.channels;
    image.is_widened = format == MPSNN_FORMAT_FLOAT16 && when == Memory::When::Deferred;
    return image;
}

size_t bytes_of(const Image &image) {
    return elements(image.size) * mpsnn_element_bytes(image.stored_format());
}

} // namespace

Memory::Memory(size_t length, When when, bool is_shared)
    : device_(MemoryDevice::current()), length_(length), when_(when), is_shared_(is_shared) {
    if (when == When::Now)
        allocate();
}

Memory::Memory(void *address, size_t length, std::shared_ptr<void> owner) : Memory(length, When::Deferred) {
    when_ = When::Now;
    owner_ = std::move(owner);
    if (!(device_block_ = device_.wrap(address, length, owner_)))
        start_ = static_cast<std::byte *>(address);
}

std::shared_ptr<Memory> Memory::uninitialized(size_t length, When when, bool is_shared) {
    auto block = std::make_shared<Memory>(length, When::Deferred, is_shared);
    block->is_zeroed_ = false;
    if ((block->when_ = when) == When::Now)
        block->allocate();
    return block;
}

std::shared_ptr<Memory> Memory::part_of(const std::shared_ptr<Memory> &parent, size_t index, size_t count) {
    auto part = std::make_shared<Memory>(parent->length_ / count, When::Deferred, parent->is_shared_);
    part->parent_ = parent;
    part->offset_ = index * part->length_;
    if ((part->when_ = parent->when_) == When::Now)
        part->allocate();
    return part;
}

std::pair<std::shared_ptr<Memory>, size_t> Memory::whole_block(std::shared_ptr<Memory> block) {
    size_t offset = 0;
    for (; block->parent_; block = block->parent_)
        offset += block->offset_;
    return {block, offset};
}

void Memory::fill(size_t count, mpsnn_batch_fill write, const void *context) {
    std::byte *to = host_bytes();
    if (!has_two_copies())
        return write(context, to, 0, count);
    // Copy in chunks, so that a GPU uploads one chunk while the next is written. Use several threads, because
    // one core copies more slowly than the bus.
    constexpr size_t chunk_bytes = 2 << 20;
    constexpr size_t max_threads = 8;
    const size_t each = length_ / count, chunk = ceil_div(chunk_bytes, each);
    const size_t wanted = std::min(cpu::thread_count(), 1 + count / chunk / 2);
    std::atomic<size_t> next{0};
    std::exception_ptr failures[max_threads];
    const auto copy = [&](size_t thread) {
        try {
            for (size_t first; (first = next.fetch_add(chunk)) < count;) {
                write(context, to + first * each, first, std::min(chunk, count - first));
                did_modify(first * each, chunk * each);
            }
        } catch (...) {
            failures[thread] = std::current_exception();
        }
    };
    std::thread helpers[max_threads];
    try {
        for (size_t thread = 1; thread < std::min(wanted, max_threads); thread++)
            helpers[thread] = std::thread(copy, thread);
    } catch (const std::exception &) { // the threads that did start copy everything
    }
    copy(0);
    for (std::thread &helper : helpers)
        if (helper.joinable())
            helper.join();
    for (const std::exception_ptr &failure : failures)
        if (failure)
            std::rethrow_exception(failure);
}

Memory::~Memory() { free(); }

void Memory::free() {
    if ((allocation_ || device_block_) && !owner_)
        device_.allocated -= length_;
    if (allocation_)
        (is_zeroed_ ? free_within_limit : release_block)(allocation_, length_ + cache_line);
    allocation_ = nullptr;
    device_block_ = nullptr;
}

float *Memory::floats_to_overwrite() {
    if (!start_ && !device_block_)
        is_zeroed_ = false;
    return floats();
}

void Memory::alias(std::shared_ptr<Memory> other) {
    other->allocate();
    start_ = other->start_;
    parent_ = std::move(other);
    free();
}

bool Memory::has_two_copies() const { return device_.has_own_memory() && !is_shared_; }

void Memory::allocate() {
    if (start_ || device_block_)
        return;
    if (parent_) {
        parent_->allocate();
        start_ = parent_->start_ ? parent_->start_ + offset_ : nullptr;
        return;
    }
    if (!(device_block_ = device_.allocate(length_, is_zeroed_, is_shared_))) {
        // Unlike an aligned allocator, calloc leaves a large block's pages untouched until first use.
        allocation_ = is_zeroed_ ? allocate_within_limit(length_ + cache_line, true)
                                 : acquire_block(length_ + cache_line);
        if (!allocation_)
            throw std::bad_alloc();
        prefer_huge_pages(allocation_, length_);
        start_ =
            static_cast<std::byte *>(allocation_) + (-reinterpret_cast<uintptr_t>(allocation_) % cache_line);
    }
    device_.allocated += length_;
}

std::byte *Memory::resolve(std::byte *(DeviceBlock::*side)()) {
    allocate();
    return start_ ? start_ : parent_ ? parent_->resolve(side) + offset_ : (*device_block_.*side)();
}

void Memory::call_device_block(void (DeviceBlock::*call)(size_t, size_t), size_t offset, size_t length) {
    if (start_)
        return;
    allocate();
    length = std::min(length, length_ - offset);
    if (parent_)
        parent_->call_device_block(call, offset_ + offset, length);
    else if (device_block_)
        (*device_block_.*call)(offset, length);
}

size_t checked_product(std::initializer_list<size_t> factors) {
    size_t product = 1;
    for (size_t factor : factors)
        if (__builtin_mul_overflow(product, factor, &product) || product > size_t{1} << 56)
            throw std::bad_alloc();
    return product;
}

std::shared_ptr<Memory> make_floats(size_t count, Memory::When when) {
    return std::make_shared<Memory>(checked_product({count, sizeof(float)}), when);
}

std::shared_ptr<Memory> uninitialized_floats(size_t count) {
    return Memory::uninitialized(checked_product({count, sizeof(float)}), Memory::When::Now);
}

std::shared_ptr<Memory> Recycler::take(size_t floats) {
    std::unique_ptr<Memory> block(spare_->block.exchange(nullptr));
    if (!block || block->length() < floats * sizeof(float)) {
        block.reset();
        block = std::make_unique<Memory>(floats * sizeof(float));
    }
    return {block.release(), [owner = std::weak_ptr(spare_)](Memory *used) {
                const auto spare = owner.lock();
                delete (spare ? spare->block.exchange(used) : used);
            }};
}

Image::Image(mpsnn_size image_size, uint64_t images, uint32_t image_format, Memory::When when, bool is_shared)
    : Image(without_memory(image_size, image_format, when)) {
    memory = std::make_shared<Memory>(bytes_of(*this) * images, when, is_shared);
}

Image Image::batch(mpsnn_size size, size_t count, uint32_t format, Memory::When when, bool is_shared) {
    Image image = without_memory(size, format, when);
    image.memory = Memory::uninitialized(checked_product({bytes_of(image), count}), when, is_shared);
    return image;
}

Image Image::batch_over(std::shared_ptr<Memory> block, mpsnn_size size, uint32_t format) {
    Image image = without_memory(size, format, Memory::When::Now);
    image.memory = std::move(block);
    return image;
}

std::vector<Image> Image::split(size_t count) const {
    std::vector<Image> parts(count, *this);
    for (size_t i = 0; i < count; i++)
        parts[i].memory = Memory::part_of(memory, i, count);
    return parts;
}

float *Image::as_floats(uint64_t index) const {
    const bool is_plain = stored_format() == MPSNN_FORMAT_FLOAT32 && !is_view(*this);
    return is_plain ? memory->floats() + index * elements(size) : nullptr;
}

Image Image::view(uint64_t slice, uint64_t slice_count, uint64_t channels) const {
    Image child = *this;
    child.first_slice += slice;
    child.size.channels = channels;
    // In a BGRA view, red is the third stored channel.
    Image reach = child;
    reach.size.channels = color.is_bgra ? mpsnn_padded_channels(channels) : channels;
    if (!includes_padding(reach, slice_count))
        return child;
    if (!memory->padding)
        memory->padding =
            std::make_shared<Memory>(memory->length() / stored_channels * (4 - stored_channels % 4),
                                     Memory::When::Now, memory->is_shared());
    child.padding = memory->padding;
    return child;
}

Image Image::view(const mpsnn_texture_slices &slices) const {
    const mpsnn_pixel_info &info = *mpsnn_pixel_info_of(slices.pixel_format);
    Image recoded = *this;
    recoded.color = {info.is_bgra, info.is_srgb};
    return recoded.view(slices.first_slice, slices.slice_count, slices.channels);
}

Image::Place Image::locate(uint64_t image, uint64_t channel) const {
    const uint64_t lanes = mpsnn_padded_channels(stored_channels),
                   lane = 4 * (first_slice + image * mpsnn_slices(size.channels)) + channel;
    const bool is_padding = lane % lanes >= stored_channels;
    const uint64_t depth = is_padding ? lanes - stored_channels : stored_channels,
                   first = lane % lanes - (is_padding ? stored_channels : 0);
    return {is_padding ? padding : memory, lane / lanes * size.width * size.height * depth + first, depth,
            depth - first};
}

void Image::read(const mpsnn_box &box, void *bytes) const {
    if (is_widened)
        return decode_all<float>(*this, box, static_cast<uint16_t *>(bytes), to_half);
    const auto run = [bytes, unit = mpsnn_element_bytes(format)](const std::byte *stored, size_t to,
                                                                 size_t count) {
        std::memcpy(static_cast<std::byte *>(bytes) + to * unit, stored, count * unit);
    };
    for_each_run(*this, box, box.size.channels, Access::Read, run);
}

void Image::write(const mpsnn_box &box, const void *bytes) const {
    if (is_widened)
        return encode_all<float>(*this, box, static_cast<const uint16_t *>(bytes), mpsnn_from_half);
    const auto run = [bytes, unit = mpsnn_element_bytes(format)](std::byte *stored, size_t from,
                                                                 size_t count) {
        std::memcpy(stored, static_cast<const std::byte *>(bytes) + from * unit, count * unit);
    };
    for_each_run(*this, box, box.size.channels, Access::Write, run);
}

void Image::load(const mpsnn_box &box, float *values) const {
    if (!color.is_plain())
        return for_each_color(*this, box, [&](const mpsnn_box &one, size_t i, bool is_srgb) {
            const auto decode = [is_srgb, &table = srgb_table()](uint8_t code) {
                return is_srgb ? table[code] : static_cast<float>(code) / 255;
            };
            decode_all<uint8_t>(*this, one, values + i, decode, box.size.channels);
        });
    switch (stored_format()) {
    case MPSNN_FORMAT_UNORM8:
        return decode_all<uint8_t>(*this, box, values, [](float code) { return code / 255; });
    case MPSNN_FORMAT_UNORM16:
        return decode_all<uint16_t>(*this, box, values, [](float code) { return code / 65535; });
    case MPSNN_FORMAT_FLOAT16:
        return decode_all<uint16_t>(*this, box, values, [](uint16_t half) { return mpsnn_from_half(half); });
    default: return decode_all<float>(*this, box, values, [](float value) { return value; });
    }
}

void Image::store(const mpsnn_box &box, const float *values) const {
    if (!color.is_plain())
        return for_each_color(*this, box, [&](const mpsnn_box &one, size_t i, bool is_srgb) {
            const auto encode = [is_srgb](float x) { return is_srgb ? to_srgb(x) : to_unorm(x, 255); };
            encode_all<uint8_t>(*this, one, values + i, encode, box.size.channels);
        });
    if (is_widened)
        return encode_all<float>(*this, box, values, [](float x) { return round_to_half(x); });
    switch (format) {
    case MPSNN_FORMAT_UNORM8:
        return encode_all<uint8_t>(*this, box, values, [](float x) { return to_unorm(x, 255); });
    case MPSNN_FORMAT_UNORM16:
        return encode_all<uint16_t>(*this, box, values, [](float x) { return to_unorm(x, 65535); });
    case MPSNN_FORMAT_FLOAT16:
        return encode_all<uint16_t>(*this, box, values, [](float x) { return to_half(x); });
    default: return encode_all<float>(*this, box, values, [](float value) { return value; });
    }
}

float *Batch::as_floats(const mpsnn_size &box) const {
    for (size_t i = 0; i < size; i++)
        if (elements(images[i].size) != elements(box) || !images[i].as_floats(first) ||
            (i > 0 && images[i].as_floats(first) != images[i - 1].as_floats(first + each)))
            return nullptr;
    return images[0].as_floats(first);
}

} // namespace engine
