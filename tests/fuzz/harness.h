// The harness through which the scenarios call the library, and the handles that those calls have returned.
#pragma once

#include "choices.h"
#include "failing_allocator.h"

namespace fuzz {

using Handles = std::vector<mpsnn_handle>;

extern mpsnn_device device;

void start_process();
// Waits for all work, releases everything, and aborts if anything is left.
void end_input();

// Counts the call, and aborts on a status that no argument should be able to cause.
bool check_status(mpsnn_status status);

// Exempts the fuzzer's own allocations, so that only those inside the library fail.
class ExemptScope {
public:
    explicit ExemptScope(bool is_spared = true) : before_(spare_this_thread(is_spared)) {}
    ExemptScope(const ExemptScope &) = delete;
    ~ExemptScope() { spare_this_thread(before_); }

private:
    bool before_;
};

template <class... Parameters, class... Arguments>
bool call(mpsnn_status (*function)(Parameters...), Arguments... arguments) {
    const ExemptScope exposed(false);
    return check_status(function(arguments...));
}

mpsnn_handle keep(mpsnn_handle handle);
Handles keep(const mpsnn_handle *handles, size_t count);
void release(mpsnn_handle handle);

// Calls a function whose last parameter receives a handle. A failure gives the null handle.
template <class Function, class... Arguments>
mpsnn_handle make(Function function, Arguments... arguments) {
    mpsnn_handle made = 0;
    call(function, arguments..., &made);
    return keep(made);
}

// Calls a function whose last parameters are an array, its capacity and a count.
template <class Function, class... Arguments>
Handles make_list(size_t capacity, Function function, Arguments... arguments) {
    capacity = fuzzed_count(capacity);
    mpsnn_handle *made = array<mpsnn_handle>(capacity);
    size_t count = 0;
    return call(function, arguments..., made, capacity, &count) && count <= capacity ? keep(made, count)
                                                                                     : Handles();
}

uint32_t kind_of(mpsnn_handle handle);
// A handle that this input has created, and may have released. Recent handles are the likeliest.
mpsnn_handle any(uint32_t kind = MPSNN_KIND_ANY);
// Usually returns the handle itself, and sometimes a wild one.
mpsnn_handle fuzzed(mpsnn_handle handle);
// A copy in scratch memory, in which one handle may be wild.
mpsnn_handle *fuzzed(const Handles &handles);

template <class T>
T *fuzzed(T *pointer) {
    return wild() && one_in(4) ? nullptr : pointer;
}

uint64_t uint_of(mpsnn_handle handle, mpsnn_property property);
mpsnn_handle object_of(mpsnn_handle handle, mpsnn_property property);

// The open command buffer.
mpsnn_command_buffer commands();
// The device, or sometimes the open command buffer.
mpsnn_handle owner();
// Commits or drops the open command buffer.
void finish_commands();
void wait_for_all();
// Makes one call that a program should not make at this point, such as a release inside a callback.
void disrupt();

} // namespace fuzz
