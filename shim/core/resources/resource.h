// The base class of buffers, textures, images, matrices, vectors and states, and the Buffer class.
#pragma once

#include "runtime/storage.h"

namespace core {

class Resource : public DeviceObject {
public:
    static constexpr const char *expected_type =
        "a buffer, a texture, an image, a matrix, a vector or a state";

    using DeviceObject::DeviceObject;
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    virtual std::vector<Ref<Storage>> storages() const = 0;
    virtual uint64_t resource_size() const = 0;
    // Fails unless work in `commands` may use the resource.
    virtual void require_usable(const CommandBuffer &commands, const char *name) const;
    void require_cpu_access(const char *name) const;
    // Fails unless it is an MTLResource: a buffer or a texture.
    void require_metal_resource() const;

    Ref<ReadCount> read_count; // null unless it is a temporary
    // A temporary's texture, and an image over that texture, count no reads but end with the temporary.
    Ref<ReadCount> owner_read_count;

private:
    bool is_purgeable() const;
};

// Decrements the read count of each distinct temporary.
void count_reads(std::vector<Resource *> resources);
void count_reads(std::initializer_list<Resource *> few);

class Buffer final : public Resource {
public:
    static constexpr const char *expected_type = "an MTLBuffer";

    // A permanent buffer is managed, and a temporary one uses `read_count`. Messages call the length `name`.
    static Ref<Buffer> create(const Owner &owner, uint64_t length, const Ref<ReadCount> &read_count,
                              const char *name = "length");
    static Ref<Buffer> create(const Ref<Device> &device, uint64_t length, uint64_t options);
    // A buffer with a read count is temporary and private, whatever `mode` and `memory` say.
    Buffer(Ref<Device> owner, Native native, uint64_t bytes, Ref<ReadCount> its_read_count,
           uint32_t mode = MPSNN_STORAGE_MODE_PRIVATE, void *memory = nullptr);
    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override { return {storage}; }
    uint64_t resource_size() const override { return length; }
    // The pointer stays coherent with the device until unmap(). map() and write() may drop the lock.
    void *map();
    void write(uint64_t offset, const void *bytes, uint64_t count);
    void unmap();
    void mark_modified(uint64_t offset, uint64_t count);
    // The CPU's current bytes, including the program's unannounced writes.
    const void *bytes() const { return storage->shadow ? storage->shadow->bytes() : contents; }
    // Call it after the core itself has written to `contents`.
    void did_modify(uint64_t offset, uint64_t count);

    const Ref<Storage> storage;
    const uint64_t length;
    void *const contents;  // the back end's host copy
    uint64_t mappings = 0; // open calls of mpsnn_buffer_map()

private:
    void require_within(uint64_t offset, uint64_t count) const;
};

} // namespace core
