// The calls of one input, and the handles that they have made.
#pragma once

#include "choices.h"
#include "failing_allocator.h"

namespace fuzz {

using Handles = std::vector<mpsnn_handle>;

extern mpsnn_device device;

void start_process();
// Waits for all work, releases everything, and aborts if anything is left.
void end_input();

// Counts the call, and aborts at a status that no argument should cause.
bool judge(mpsnn_status status);

// Allocations fail only inside the library.
class Sparing {
public:
    explicit Sparing(bool is_spared = true) : before_(spare_this_thread(is_spared)) {}
    Sparing(const Sparing &) = delete;
    ~Sparing() { spare_this_thread(before_); }

private:
    bool before_;
};

template <class... Parameters, class... Arguments>
bool call(mpsnn_status (*function)(Parameters...), Arguments... arguments) {
    const Sparing exposed(false);
    return judge(function(arguments...));
}

mpsnn_handle keep(mpsnn_handle handle);
Handles keep(const mpsnn_handle *handles, size_t count);
void release(mpsnn_handle handle);

// For a function that ends in an out-parameter. A failure gives the null handle.
template <class Function, class... Arguments>
mpsnn_handle make(Function function, Arguments... arguments) {
    mpsnn_handle made = 0;
    call(function, arguments..., &made);
    return keep(made);
}

// For one that ends as mpsnn_get_list() does.
template <class Function, class... Arguments>
Handles make_list(size_t capacity, Function function, Arguments... arguments) {
    capacity = about(capacity);
    mpsnn_handle *made = array<mpsnn_handle>(capacity);
    size_t count = 0;
    return call(function, arguments..., made, capacity, &count) && count <= capacity ? keep(made, count)
                                                                                     : Handles();
}

uint32_t kind_of(mpsnn_handle handle);
// One that the input has made, which may have been released. The latest are the likeliest.
mpsnn_handle any(uint32_t kind = MPSNN_KIND_ANY);
// The handle, unless it goes wild.
mpsnn_handle given(mpsnn_handle handle);
// A copy in scratch memory, in which a handle may have gone wild.
mpsnn_handle *given(const Handles &handles);

template <class T>
T *given(T *pointer) {
    return wild() && one_in(4) ? nullptr : pointer;
}

uint64_t uint_of(mpsnn_handle handle, mpsnn_property property);
mpsnn_handle object_of(mpsnn_handle handle, mpsnn_property property);

// The open command buffer.
mpsnn_command_buffer commands();
// The device, or now and then that buffer.
mpsnn_handle owner();
// Commits or drops that buffer.
void finish();
void wait_for_all();
// One call that a program should not make just now, such as a release from inside a callback.
void meddle();

} // namespace fuzz
