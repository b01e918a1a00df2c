// Tracks the handles and command buffers of one input, and reports leaks and unexpected statuses.
#include "harness.h"

#include "scenarios.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace fuzz {

mpsnn_device device;

namespace {

Handles made, held, committed;
mpsnn_queue queue;
mpsnn_command_buffer open_buffer;
uint64_t baseline_objects, baseline_bytes;
std::atomic<uint64_t> calls, refusals;
const bool is_verbose = std::getenv("FUZZ_VERBOSE");

[[noreturn]] void report(const char *finding) {
    std::fprintf(stderr, "FINDING: %s; the last error was: %s\n", finding, mpsnn_last_error());
    std::abort();
}

uint64_t live_objects() {
    uint64_t count = 0;
    mpsnn_live_objects(MPSNN_KIND_ANY, &count);
    return count;
}

void wait_for(mpsnn_command_buffer buffer) {
    call(mpsnn_command_buffer_wait, buffer, -1);
    if (uint_of(buffer, MPSNN_PROPERTY_OUTCOME) == MPSNN_ERROR_BACKEND)
        report("a command buffer failed in the back end");
}

void on_completion(void *, mpsnn_status) {
    const ExemptScope spared;
    mpsnn_inbox inbox = 0;
    uint64_t token = 0;
    // A handler may not wait, so this must be refused.
    if (call(mpsnn_inbox_create, &inbox))
        call(mpsnn_inbox_take, inbox, -1, &token);
    call(mpsnn_release, inbox);
}

} // namespace

void start_process() {
    spare_this_thread(true);
    if (mpsnn_device_preferred(0, &device) != MPSNN_OK)
        report("there is no device");
    baseline_objects = live_objects();
    std::atexit([] {
        std::printf("%llu C calls, of which %llu were refused\n", static_cast<unsigned long long>(calls),
                    static_cast<unsigned long long>(refusals));
    });
}

void end_input() {
    stop_failing_allocations();
    for (const mpsnn_command_buffer buffer : committed) {
        wait_for(buffer);
        mpsnn_release(buffer);
    }
    committed.clear();
    if (!call(mpsnn_release_all, held.data(), held.size()))
        report("a handle that was never released is stale");
    made.clear();
    held.clear();
    queue = open_buffer = 0;
    forget_sources();
    scratch_in_use().clear();
    if (live_objects() != baseline_objects)
        report("objects outlive their handles");
    // The first input starts the engine's threads, whose workspaces stay.
    const uint64_t bytes = uint_of(device, MPSNN_PROPERTY_CURRENT_ALLOCATED_SIZE);
    if (bytes != (baseline_bytes = baseline_bytes ? baseline_bytes : bytes))
        report("the device's memory outlives its objects");
}

bool check_status(mpsnn_status status) {
    calls++;
    if (status == MPSNN_OK)
        return true;
    refusals++;
    if (is_verbose)
        std::fprintf(stderr, "%s\n", mpsnn_last_error());
    if (status == MPSNN_ERROR_BACKEND || status > MPSNN_ERROR_TIMEOUT ||
        !std::strchr(mpsnn_last_error(), ':'))
        report("a call failed without naming a mistake");
    return false;
}

mpsnn_handle keep(mpsnn_handle handle) {
    if (handle) {
        made.push_back(handle);
        held.push_back(handle);
    }
    return handle;
}

Handles keep(const mpsnn_handle *handles, size_t count) {
    for (size_t i = 0; i < count; i++)
        keep(handles[i]);
    return {handles, handles + count};
}

void release(mpsnn_handle handle) {
    for (size_t i = held.size(); i-- > 0;)
        if (held[i] == handle) {
            held.erase(held.begin() + static_cast<ptrdiff_t>(i));
            call(mpsnn_release, handle);
            return;
        }
}

// Reads the handle's top byte, because a stale handle has no properties.
uint32_t kind_of(mpsnn_handle handle) { return static_cast<uint32_t>(handle >> 56); }

mpsnn_handle any(uint32_t kind) {
    mpsnn_handle found = 0;
    for (size_t i = made.size(), left = 1 + below(one_in(3) ? 60 : 6); i-- > 0 && left > 0;)
        if (kind == MPSNN_KIND_ANY || kind_of(made[i]) == kind) {
            found = made[i];
            left--;
        }
    return found;
}

mpsnn_handle fuzzed(mpsnn_handle handle) {
    if (!wild())
        return handle;
    return !one_in(4) ? any(kind_of(handle)) : one_in(2) ? any() : wild_number();
}

mpsnn_handle *fuzzed(const Handles &handles) {
    if (handles.empty())
        return nullptr;
    mpsnn_handle *copy = array<mpsnn_handle>(handles.size());
    std::copy(handles.begin(), handles.end(), copy);
    mpsnn_handle &one = copy[below(256) % handles.size()];
    one = fuzzed(one);
    return fuzzed(copy);
}

uint64_t uint_of(mpsnn_handle handle, mpsnn_property property) {
    uint64_t value = 0;
    call(mpsnn_get_uint, handle, property, &value);
    return value;
}

mpsnn_handle object_of(mpsnn_handle handle, mpsnn_property property) {
    return make(mpsnn_get_object, handle, property);
}

mpsnn_command_buffer commands() {
    if (!open_buffer) {
        if (!queue || one_in(8))
            queue = make(mpsnn_queue_create, device);
        open_buffer = make(one_in(6) ? mpsnn_command_buffer_wrap : mpsnn_command_buffer_create, queue);
        while (one_in(3))
            open_buffer = make(mpsnn_command_buffer_wrap, open_buffer);
    }
    return fuzzed(open_buffer);
}

mpsnn_handle owner() { return one_in(5) ? commands() : fuzzed(device); }

void finish_commands() {
    const mpsnn_command_buffer buffer = commands();
    if (one_in(12))
        call(mpsnn_command_buffer_add_handler, buffer, on_completion, nullptr);
    const mpsnn_inbox inbox = one_in(12) ? make(mpsnn_inbox_create) : 0;
    if (inbox)
        call(mpsnn_inbox_post_on_completion, fuzzed(inbox), buffer, number(1));
    if (one_in(24)) {
        open_buffer = 0;
        if (one_in(3))
            release(buffer);
        else if (one_in(2)) // otherwise it stays open until the input ends
            call(mpsnn_command_buffer_discard, buffer);
        return;
    }
    // Takes an extra handle, for the wait at the end of the input.
    mpsnn_command_buffer root = 0;
    const bool is_wrapper = mpsnn_get_object(buffer, MPSNN_PROPERTY_ROOT_COMMAND_BUFFER, &root) == MPSNN_OK;
    if (!is_wrapper && mpsnn_retain(buffer) == MPSNN_OK)
        root = buffer;
    committed.push_back(root);
    const bool goes_on = is_wrapper && one_in(3);
    if (!goes_on && one_in(4))
        call(mpsnn_command_buffer_run, buffer, real(-1));
    else if (!goes_on)
        call(mpsnn_command_buffer_commit, buffer);
    if (!goes_on || !call(mpsnn_command_buffer_commit_and_continue, buffer))
        open_buffer = 0;
    if (!one_in(6))
        wait_for(root);
    if (uint64_t token = 0; inbox && call(mpsnn_inbox_post, inbox, 2))
        call(mpsnn_inbox_take, fuzzed(inbox), 0, fuzzed(&token));
}

void wait_for_all() {
    for (const mpsnn_command_buffer buffer : committed)
        mpsnn_command_buffer_wait(buffer, -1);
}

void disrupt() {
    switch (below(11)) {
    case 7: call(mpsnn_data_source_share, any(MPSNN_KIND_DATA_SOURCE), 0, 0); return;
    case 8: {
        const mpsnn_kernel kernel = any(MPSNN_KIND_KERNEL);
        const uint64_t seed = number(1);
        call(mpsnn_set_uint, kernel, MPSNN_PROPERTY_RANDOM_POSITION, below(9));
        call(mpsnn_set_tuple, kernel, MPSNN_PROPERTY_RANDOM_SEEDS, &seed, 1);
        return;
    }
    case 9: {
        const mpsnn_pause_handler body = [](void *) -> int32_t {
            mutate_property(any());
            return 0;
        };
        call(mpsnn_with_commits_paused, fuzzed(body), nullptr);
        return;
    }
    case 0:
    case 1:
    case 2: return release(any());
    case 3: return finish_commands();
    case 4: call(mpsnn_command_buffer_discard, commands()); return;
    case 5: call(mpsnn_graph_reload, any(MPSNN_KIND_KERNEL)); return;
    case 6: {
        size_t distinct = 0;
        call(mpsnn_add_read_count, fuzzed(Handles{any(), any(MPSNN_KIND_IMAGE)}), 2, number(one_of({-1, 1})),
             &distinct);
        return;
    }
    default: return mutate_property(any());
    }
}

} // namespace fuzz
