// MTLCommandQueue and MTLCommandBuffer, and the owner of a new resource.
#pragma once

#include "runtime/early_parts.h"
#include "runtime/read_count.h"
#include "runtime/submission.h"
#include "runtime/transfers.h"

namespace core {

// An object whose label also goes to the back end, so that Xcode's GPU captures show it.
class Labelled : public DeviceObject {
public:
    using DeviceObject::DeviceObject;
    bool set(mpsnn_property property, const Value &value) override;

    Native native;   // may be null
    Native external; // a queue's or a command buffer's Metal object, once it is external; see external.h
};

class Queue final : public Labelled {
public:
    static constexpr const char *expected_type = "an MTLCommandQueue";

    explicit Queue(const Ref<Device> &owner, Native wrapped = nullptr);
    // A second queue on the same device, for the downloads that the core starts by itself.
    const Ref<Queue> &side_queue();

    const Ref<QueueCounters> counters = std::make_shared<QueueCounters>();
    const bool is_wrapped; // the program created Metal's queue

private:
    Ref<Queue> side_;
};

// An MTLCommandBuffer. MPSCommandBuffer is a wrapper around one; see command_buffer.cpp.
class CommandBuffer final : public Labelled {
public:
    static constexpr const char *expected_type = "a command buffer";

    // Waits while the queue is full.
    static Ref<CommandBuffer> create(const Ref<Queue> &queue);
    // For the core's own downloads and copies. They change nothing that the program has, so they ignore
    // pauses and the usual queue limit.
    static Ref<CommandBuffer> create_for_downloads(const Ref<Queue> &queue);
    CommandBuffer(Ref<Queue> its_queue, Ref<TemporaryScope> its_scope);
    ~CommandBuffer() override;
    Value get(mpsnn_property property) override;

    void require_open() const;
    void require_no_encoder() const;
    void require_idle() const;
    void require_committable() const;
    void require_consistent() const; // the part of that check that is about the encoded work
    // Refuses the commit until `is_written` holds. Use it when another open buffer first writes `name`.
    void commit_after(const char *name, std::function<bool(const Submission &)> is_written);
    void commit(Submission::Next next = Submission::Next::Unknown);
    // Commits, waits for the work and its handlers, and fails if the work did.
    void commit_and_wait(double seconds);
    // Commits the core's own work, waits for it, and fails if `what` did. Only an endless wait is
    // interrupted.
    void run(const char *what, double seconds = -1);
    // Records a commit that external code has made. Returns what to call when Metal completes the buffer.
    Submission::Completion did_commit_externally();
    void discard();
    Ref<CommandBuffer> commit_and_continue();
    void keep(const Native &object) { submission->kept.push_back(object); }
    // Whether the program allows an early start, and the kernel that is being encoded is the buffer's first
    // work.
    bool may_start_early() const { return allows_early_start && submission->kept.size() == 1; }
    // Lets the back end commit parts of the buffer, if it can, until `early_parts` forbids it.
    void begin_early_parts();

    const Ref<Queue> queue;
    const Ref<Submission> submission;
    Ref<TemporaryScope> scope; // null after commit_and_continue() has passed it to the next buffer
    std::vector<std::function<void(const CommandBuffer &)>> commit_checks;
    uint32_t encodes_in_progress = 0; // more than 1 inside an update callback
    bool is_poisoned = false;         // holds part of a training step, so it can only be discarded
    bool has_open_encoder = false;
    bool allows_early_start = false;
    Ref<EarlyParts> early_parts; // null unless the back end was allowed to commit parts
    Transfers transfers;

private:
    static Ref<CommandBuffer> create_at_once(const Ref<Queue> &queue);
    // The steps of a commit that may wait or fail. After a failure the buffer is still open.
    void prepare_commit();
    Native finish_commit(Submission::Next next);
};

// The command buffer behind a handle, or the root of the MPSCommandBuffer behind it.
Ref<CommandBuffer> find_root(mpsnn_handle handle);
// The same, if it is open.
Ref<CommandBuffer> find_open_commands(mpsnn_handle handle);
// The same for a call that encodes nothing, and so is allowed while a blit encoder is open.
Ref<CommandBuffer> find_uncommitted_commands(mpsnn_handle handle);

// The owner of a new resource: a device for a permanent resource, or a command buffer for a temporary one.
struct Owner {
    explicit Owner(mpsnn_handle handle);
    explicit Owner(Ref<Device> permanent) : device(std::move(permanent)) {}
    explicit Owner(Ref<CommandBuffer> temporary)
        : device(temporary->device), commands(std::move(temporary)) {}
    Ref<ReadCount> new_read_count() const { return commands ? ReadCount::create(commands->scope) : nullptr; }
    void *native_commands() const { return commands ? commands->native.get() : nullptr; }

    Ref<Device> device;
    Ref<CommandBuffer> commands; // null for a permanent resource
};

} // namespace core
