// Creating, committing and discarding command buffers, and their ABI functions.
#include "runtime/command_buffer.h"

#include "runtime/external.h"
#include "runtime/trial.h"

namespace core {
namespace {

// Metal blocks forever once a queue is full of uncommitted buffers, so the core refuses before that point.
constexpr uint32_t max_committed = 64, max_unfinished = 1000, queue_capacity = 1024;
constexpr uint32_t metals_default_capacity = 64; // no selector tells a wrapped queue's own

// An MPSCommandBuffer. Wrappers can nest, and commit_and_continue() replaces the root that they wrap.
class CommandBufferWrapper final : public Object {
public:
    static constexpr const char *expected_type = "an MPSCommandBuffer";

    explicit CommandBufferWrapper(Ref<Object> wrapped)
        : Object(MPSNN_KIND_COMMAND_BUFFER, "MPSCommandBuffer"), inner_(std::move(wrapped)) {
        const auto *other = as<CommandBufferWrapper>(inner_.get());
        root = other ? other->root
                     : std::make_shared<Ref<CommandBuffer>>(cast<CommandBuffer>(inner_, "command_buffer"));
        if (!other)
            inner_ = nullptr;
    }

    Value get(mpsnn_property property) override {
        switch (property) {
        case MPSNN_PROPERTY_COMMAND_BUFFER: return inner_ ? inner_ : *root;
        case MPSNN_PROPERTY_ROOT_COMMAND_BUFFER: return *root;
        case MPSNN_PROPERTY_CLASS_NAME: return Object::get(property);
        default: return (*root)->get(property);
        }
    }

    bool set(mpsnn_property property, const Value &value) override { return (*root)->set(property, value); }

    Ref<Ref<CommandBuffer>> root; // shared by all nested wrappers

private:
    Ref<Object> inner_; // null if this wrapper directly wraps the root
};

// Drops the lock while it waits for committed buffers to finish.
void wait_for_capacity(QueueCounters &counters) {
    counters.signal.wait(Condition::Deadline(-1), [&] { return counters.committed < max_committed; });
    require_state(counters.open + counters.committed < max_unfinished, "the queue has ", counters.open.load(),
                  " uncommitted command buffers, which is its limit; commit or release some");
}

uint64_t status_of(const Submission &submission) {
    const Submission::Stage stage = submission.stage();
    if (stage < Submission::Stage::Finished)
        return stage == Submission::Stage::Committed ? MPSNN_COMMAND_BUFFER_STATUS_COMMITTED
                                                     : MPSNN_COMMAND_BUFFER_STATUS_NOT_ENQUEUED;
    return submission.has_failed() ? MPSNN_COMMAND_BUFFER_STATUS_ERROR
                                   : MPSNN_COMMAND_BUFFER_STATUS_COMPLETED;
}

} // namespace

bool Labelled::set(mpsnn_property property, const Value &value) {
    if (!DeviceObject::set(property, value))
        return false;
    set_label(external ? external : native, label);
    return true;
}

Queue::Queue(const Ref<Device> &owner, Native wrapped)
    : Labelled(MPSNN_KIND_QUEUE, "MTLCommandQueue", owner), is_wrapped(wrapped != nullptr) {
    owner->require_alive();
    native = wrapped ? std::move(wrapped)
                     : make_native(backend().queue_create, owner->properties.device, queue_capacity);
}

const Ref<Queue> &Queue::side_queue() {
    if (!side_)
        side_ = std::make_shared<Queue>(device);
    return side_;
}

Ref<CommandBuffer> CommandBuffer::create(const Ref<Queue> &queue) {
    queue->device->require_alive();
    wait_for_capacity(*queue->counters);
    return create_at_once(queue);
}

Ref<CommandBuffer> CommandBuffer::create_for_downloads(const Ref<Queue> &queue) {
    if (QueueCounters &counters = *queue->counters; counters.open + counters.committed >= max_unfinished)
        wait_for_capacity(counters);
    auto commands = create_at_once(queue);
    commands->submission->is_internal = true;
    return commands;
}

void CommandBuffer::run(const char *what, double seconds) {
    commit();
    submission->wait_until_run(Condition::Deadline(seconds));
    if (submission->outcome != MPSNN_OK)
        fail(submission->outcome, what, " failed: ", submission->error);
}

Ref<CommandBuffer> CommandBuffer::create_at_once(const Ref<Queue> &queue) {
    require_state(!queue->is_wrapped || queue->counters->open < metals_default_capacity, "the queue has ",
                  metals_default_capacity,
                  " uncommitted command buffers, at which Metal blocks; commit or release some");
    auto commands = std::make_shared<CommandBuffer>(queue, std::make_shared<TemporaryScope>());
    const auto create = [&] { return make_native(backend().commands_create, queue->native.get()); };
    commands->native = queue->external ? unlocked(create) : create(); // external code may have filled it
    return commands;
}

CommandBuffer::CommandBuffer(Ref<Queue> its_queue, Ref<TemporaryScope> its_scope)
    : Labelled(MPSNN_KIND_COMMAND_BUFFER, "MTLCommandBuffer", its_queue->device), queue(std::move(its_queue)),
      submission(std::make_shared<Submission>(queue->counters)), scope(std::move(its_scope)) {}

CommandBuffer::~CommandBuffer() { discard(); }

void CommandBuffer::discard() {
    if (scope)
        scope->end_all();
    submission->discard();
    transfers = {};
    native = nullptr;
}

Value CommandBuffer::get(mpsnn_property property) {
    const bool finished = submission->stage() >= Submission::Stage::Finished;
    switch (property) {
    case MPSNN_PROPERTY_COMMAND_QUEUE: return queue;
    case MPSNN_PROPERTY_STATUS: {
        const uint64_t status = status_of(*submission);
        if (status == MPSNN_COMMAND_BUFFER_STATUS_COMMITTED)
            resume_inherited_work();
        return status;
    }
    case MPSNN_PROPERTY_ERROR: return submission->has_failed() ? Text(submission->error) : Text();
    case MPSNN_PROPERTY_OUTCOME: return finished ? submission->outcome : MPSNN_OK;
    case MPSNN_PROPERTY_GPU_START_TIME: return finished ? submission->start_time : 0.0;
    case MPSNN_PROPERTY_GPU_END_TIME: return finished ? submission->end_time : 0.0;
    default: return Labelled::get(property);
    }
}

void CommandBuffer::require_open() const {
    device->require_alive();
    const Submission::Stage stage = submission->stage();
    require_state(stage == Submission::Stage::Open, "the command buffer has been ",
                  stage == Submission::Stage::Discarded ? "discarded" : "committed",
                  "; take a new one from the queue");
    require_state(!scope->is_busy(),
                  "another thread is encoding into the command buffer; give each thread its own");
}

void CommandBuffer::require_no_encoder() const {
    require_state(!has_open_encoder,
                  "the command buffer has an open blit encoder; call its end_encoding() first");
}

void CommandBuffer::require_committable() const {
    require_idle();
    require_no_encoder();
    require_consistent();
}

void CommandBuffer::require_consistent() const {
    require_state(!is_poisoned,
                  "a graph's encode failed part way through a training step, so the command buffer "
                  "would update only some layers; discard it, and take a new one");
    for (const auto &check_order : commit_checks)
        check_order(*this);
}

void CommandBuffer::commit_after(const char *name, std::function<bool(const Submission &)> is_written) {
    const std::string message = text(
        name,
        " is first written by a command buffer that is not committed; commit that one before this, in which ",
        ErrorContext::current(), " reads it");
    commit_checks.emplace_back([message, holds = std::move(is_written)](const CommandBuffer &reader) {
        require_state(holds(*reader.submission), message);
    });
}

void CommandBuffer::require_idle() const {
    require_open();
    require_state(encodes_in_progress == 0,
                  "a kernel or a graph is being encoded into the command buffer; commit after that returns");
}

void CommandBuffer::begin_early_parts() {
    if (external) // a part would look like a commit by external code
        return;
    if (!backend().commands_split || !passes_check(*device, "early_start"))
        return;
    auto parts = std::make_shared<EarlyParts>();
    native = make_native(backend().commands_split, native.get(), EarlyParts::begin, EarlyParts::complete,
                         parts.get());
    parts->are_allowed = true;
    early_parts = std::move(parts);
}

void CommandBuffer::prepare_commit() {
    if (!submission->is_internal)
        do {
            CommitPause::await_end();
            require_committable();
            if (external)
                note_external_writes(*this);
        } while (!Transfers::upload_changes(*this));
    transfers.encode_downloads(*this);
}

Native CommandBuffer::finish_commit(Submission::Next next) {
    transfers.did_commit(*this);
    return Submission::commit(submission, Native(std::move(native)), early_parts.get(), next);
}

void CommandBuffer::commit(Submission::Next next) {
    prepare_commit();
    Submission::take_ticket(submission, *device);
    scope->end_all();
    finish_commit(next);
}

void CommandBuffer::commit_and_wait(double seconds) {
    const Condition::Deadline deadline(seconds);
    require_may_wait();
    if (submission->stage() < Submission::Stage::Committed) {
        require_open();
        require_no_encoder();
        commit(Submission::Next::Wait);
    }
    submission->wait(Submission::Stage::HandlersDone, deadline);
    submission->report_update_failure();
    if (submission->outcome != MPSNN_OK)
        fail(submission->outcome, submission->error);
}

Submission::Completion CommandBuffer::did_commit_externally() {
    Submission::take_ticket(submission, *device);
    scope->end_all();
    transfers.did_commit(*this);
    native = nullptr;
    return submission->mark_committed(early_parts.get());
}

Ref<CommandBuffer> CommandBuffer::commit_and_continue() {
    wait_for_capacity(*queue->counters);
    prepare_commit();
    auto next = std::make_shared<CommandBuffer>(queue, nullptr);
    Submission::take_ticket(submission, *device);
    next->scope = std::move(scope);
    next->allows_early_start = allows_early_start;
    const TemporaryScope::Busy busy(*next->scope); // the heap moves to the next buffer
    next->native = finish_commit(Submission::Next::Continue);
    if (!next->native)
        fail(MPSNN_ERROR_BACKEND, "the work was committed, but the device gave no buffer to continue with");
    return next;
}

Ref<CommandBuffer> find_root(mpsnn_handle handle) {
    const Ref<Object> &object = object_behind(handle, "command_buffer");
    const auto *wrapper = as<CommandBufferWrapper>(object.get());
    return wrapper ? *wrapper->root : cast<CommandBuffer>(object, "command_buffer");
}

Ref<CommandBuffer> find_open_commands(mpsnn_handle handle) {
    auto commands = find_uncommitted_commands(handle);
    commands->require_no_encoder();
    return commands;
}

Ref<CommandBuffer> find_uncommitted_commands(mpsnn_handle handle) {
    auto commands = find_root(handle);
    commands->require_open();
    return commands;
}

Owner::Owner(mpsnn_handle handle) {
    const Ref<Object> object = find_object(handle, "owner");
    if (object->kind == MPSNN_KIND_COMMAND_BUFFER)
        commands = find_uncommitted_commands(handle);
    device = commands ? commands->device : cast<Device>(object, "owner");
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_queue_create(mpsnn_device device, mpsnn_queue *queue) {
    return create("MTLCommandQueue", queue,
                  [&] { return std::make_shared<Queue>(find<Device>(device, "device")); });
}

mpsnn_status mpsnn_command_buffer_create(mpsnn_queue queue, mpsnn_command_buffer *commands) {
    return create("MTLCommandQueue.command_buffer", commands,
                  [&] { return CommandBuffer::create(find<Queue>(queue, "queue")); });
}

mpsnn_status mpsnn_command_buffer_wrap(mpsnn_handle inner, mpsnn_command_buffer *commands) {
    return create("MPSCommandBuffer", commands, [&] {
        const Ref<Object> given = find_object(inner, "command_buffer");
        return std::make_shared<CommandBufferWrapper>(
            given->kind == MPSNN_KIND_QUEUE ? CommandBuffer::create(cast<Queue>(given, "queue")) : given);
    });
}

mpsnn_status mpsnn_command_buffer_commit(mpsnn_command_buffer commands) {
    return call("MTLCommandBuffer.commit", [&] { find_open_commands(commands)->commit(); });
}

mpsnn_status mpsnn_command_buffer_discard(mpsnn_command_buffer commands) {
    return call("MTLCommandBuffer.discard", [&] {
        const auto root = find_root(commands);
        if (root->submission->stage() == Submission::Stage::Discarded)
            return;
        root->require_idle();
        root->discard();
    });
}

mpsnn_status mpsnn_command_buffer_commit_and_continue(mpsnn_command_buffer commands) {
    return call("MPSCommandBuffer.commit_and_continue", [&] {
        const auto root = find<CommandBufferWrapper>(commands, "command_buffer")->root;
        *root = Ref<CommandBuffer>(*root)->commit_and_continue();
    });
}

mpsnn_status mpsnn_command_buffer_wait(mpsnn_command_buffer commands, double seconds) {
    return call("MTLCommandBuffer.wait_until_completed", [&] {
        const auto root = find_root(commands);
        require_state(
            root->submission->stage() != Submission::Stage::Discarded,
            "the command buffer has been discarded, so it never runs; take a new one from the queue");
        require_state(root->submission->stage() >= Submission::Stage::Committed,
                      "the command buffer is not committed, so the wait would never end; commit it first");
        root->submission->wait(Submission::Stage::HandlersDone, Condition::Deadline(seconds));
        root->submission->report_update_failure();
    });
}

mpsnn_status mpsnn_command_buffer_run(mpsnn_command_buffer commands, double seconds) {
    return call("MTLCommandBuffer.commit", [&] { find_root(commands)->commit_and_wait(seconds); });
}

mpsnn_status mpsnn_command_buffer_prefetch(mpsnn_command_buffer commands, uint64_t length) {
    return call("MPSCommandBuffer.prefetch_heap", [&] {
        const auto root = find_uncommitted_commands(commands);
        require_range(length, 0, size_limit, "workload_size");
        // It is only a hint, and a sum over temporaries that share memory may well exceed the device's.
        if (length > 0 && length <= root->device->properties.max_buffer_length)
            check(backend().commands_prefetch(root->native.get(), length));
    });
}

mpsnn_status mpsnn_command_buffer_allow_early_start(mpsnn_command_buffer commands) {
    return call("MPSCommandBuffer.allow_early_start",
                [&] { find_uncommitted_commands(commands)->allows_early_start = true; });
}

mpsnn_status mpsnn_command_buffer_add_handler(mpsnn_command_buffer commands, mpsnn_completed_handler handler,
                                              void *context) {
    return call("MTLCommandBuffer.add_completed_handler", [&] {
        const auto root = find_uncommitted_commands(commands);
        require(handler != nullptr, "handler is null; it must be a function");
        root->submission->handlers.emplace_back([=](mpsnn_status outcome) { handler(context, outcome); });
        root->submission->has_user_handler = true;
    });
}
