// Queues and command buffers.
#pragma once

#include "runtime/read_count.h"
#include "runtime/submission.h"
#include "runtime/transfers.h"

namespace core {

// A device object whose label is passed on to the back end, for Xcode's captures.
class Labelled : public DeviceObject {
public:
    using DeviceObject::DeviceObject;
    bool set(mpsnn_property property, const Value &value) override;

    Native native; // may be null
};

class Queue final : public Labelled {
public:
    static constexpr const char *expected_type = "an MTLCommandQueue";

    explicit Queue(const Ref<Device> &owner);
    // Another of its device, for the core's own downloads.
    const Ref<Queue> &side_queue();

    const Ref<QueueCounters> counters = std::make_shared<QueueCounters>();

private:
    Ref<Queue> side_;
};

// One of Metal's own command buffers.
class CommandBuffer final : public Labelled {
public:
    static constexpr const char *expected_type = "a command buffer";

    // Waits while the queue is full.
    static Ref<CommandBuffer> create(const Ref<Queue> &queue);
    // The core's own. It writes nothing, so it waits neither for a pause nor for the usual room.
    static Ref<CommandBuffer> create_for_downloads(const Ref<Queue> &queue);
    CommandBuffer(Ref<Queue> its_queue, Ref<TemporaryScope> its_scope);
    ~CommandBuffer() override;
    Value get(mpsnn_property property) override;

    void require_open() const;
    void require_idle() const;
    void require_committable() const;
    // From now on a commit needs `is_written` to hold, of something that this buffer reads.
    void commit_after(const char *name, std::function<bool(const Submission &)> is_written);
    void commit();
    void discard();
    Ref<CommandBuffer> commit_and_continue();
    void keep(const Native &object) { submission->kept.push_back(object); }

    const Ref<Queue> queue;
    const Ref<Submission> submission;
    Ref<TemporaryScope> scope; // null once a later buffer has inherited it
    std::vector<std::function<void(const CommandBuffer &)>> commit_checks;
    uint32_t encodes_in_progress = 0; // nested through update callbacks
    bool is_poisoned = false;         // it holds part of a training step, so it can only be discarded
    bool is_busy = false;             // the back end is encoding into it, without the lock
    Transfers transfers;

private:
    static Ref<CommandBuffer> create_at_once(const Ref<Queue> &queue);
    // The steps of a commit that may wait or fail, and that leave the buffer open if they do.
    void prepare_commit();
    Native finish_commit(bool continues);
};

// The buffer that a handle stands for, which may be a wrapper's root.
Ref<CommandBuffer> root_of(const Ref<Object> &object, const char *name);
// The same, ready to be encoded into.
Ref<CommandBuffer> find_open_commands(mpsnn_handle handle);

// Where a new resource lives: on a device, or for the length of a command buffer.
struct Owner {
    explicit Owner(mpsnn_handle handle);
    explicit Owner(Ref<Device> permanent) : device(std::move(permanent)) {}
    explicit Owner(Ref<CommandBuffer> temporary)
        : device(temporary->device), commands(std::move(temporary)) {}
    Ref<ReadCount> new_read_count() const { return commands ? ReadCount::create(commands->scope) : nullptr; }

    Ref<Device> device;
    Ref<CommandBuffer> commands; // null for a permanent resource
};

} // namespace core
