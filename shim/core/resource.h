// What buffers, images, matrices, vectors and states share: storage, who writes it, and read counts.
#pragma once

#include "commands.h"

namespace core {

// One allocation of the back end, and the work that writes it.
class Storage {
public:
    enum class Kind { Buffer, Image, State };

    Storage(Kind kind, Native object, uint32_t storage_mode)
        : native(std::move(object)), mode(storage_mode), kind_(kind) {}

    void written_by(Commands &commands);
    void written_by_cpu();
    // Says that the latest write is an optimizer's step, before which the contents were readable.
    void mark_stepped() { has_only_steps_pending_ = true; }
    // Whether the CPU may read it as of the committed work.
    bool is_readable() const;
    bool has_committed_contents() const { return cpu_wrote_ || writers_.has_committed(); }
    const PendingWork &writers() const { return writers_; }
    bool has_contents() const { return cpu_wrote_ || writers_.exists(); }
    bool has_contents_for(const Submission &reader) const { return cpu_wrote_ || writers_.precedes(reader); }
    // Whether the CPU's side has every write that was ever encoded.
    bool is_settled() const { return !stale_on_ && writers_.is_over(); }
    // Rises with each write that is encoded or announced.
    uint64_t version() const { return version_; }
    void synchronize(Commands &commands);
    static void wait_readable(const std::vector<Ref<Storage>> &storages, const Signal::Deadline &deadline);

    const Native native;
    const uint32_t mode;

private:
    Kind kind_;
    PendingWork writers_;
    bool cpu_wrote_ = false, has_only_steps_pending_ = false;
    uint64_t version_ = 0;
    // Set while the device's copy may be newer than the CPU's, until `synchronizer_` finishes.
    Ref<Queue> stale_on_;
    Ref<Submission> synchronizer_;
};

class Resource : public DeviceObject {
public:
    static constexpr const char *noun = "a buffer, an image, a matrix, a vector or a state";

    using DeviceObject::DeviceObject;
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    virtual std::vector<Ref<Storage>> storages() const = 0;
    virtual uint64_t resource_size() const = 0;
    // Whether work in this command buffer may touch it.
    virtual void require_usable(const Commands &commands, const char *name) const;
    void require_cpu_access(const char *name) const;

    Ref<Lease> lease; // null unless it is a temporary
};

// Takes one from the read count of each distinct temporary.
void count_reads(std::vector<Resource *> resources);

class Buffer final : public Resource {
public:
    static constexpr const char *noun = "an MTLBuffer";

    // Managed if permanent. A temporary one is covered by `lease`. Messages call the length `name`.
    static Ref<Buffer> create(const Owner &owner, uint64_t length, const Ref<Lease> &lease,
                              const char *name = "length");
    static Ref<Buffer> create(const Ref<Device> &device, uint64_t length, uint64_t options);
    Buffer(Ref<Device> owner, Native native, uint64_t bytes, uint32_t mode, void *memory);
    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override { return {storage}; }
    uint64_t resource_size() const override { return length; }
    void did_modify(uint64_t offset, uint64_t count);

    const Ref<Storage> storage;
    const uint64_t length;
    void *const contents;
};

} // namespace core
