// The ABI functions that record and read a profile of the device's work.
#include "runtime/device.h"

using namespace core;

namespace {

void require_profiles(mpsnn_device device) {
    find<Device>(device, "device");
    if (!backend().profile_record)
        fail(MPSNN_ERROR_UNSUPPORTED,
             "Metal does not time single operations; use Metal System Trace in Xcode's Instruments, or a "
             "command buffer's GPU start and end times, or set PYMPSNN_BACKEND=portable to profile the "
             "engine");
}

// Returns whether recording was on before.
bool record(bool is_on) {
    bool was_on = false;
    check(unlocked([&] { return backend().profile_record(is_on, &was_on); }));
    return was_on;
}

} // namespace

mpsnn_status mpsnn_profile_begin(mpsnn_device device) {
    return call("profile", [&] {
        require_profiles(device);
        require_state(!record(true), "one is being recorded already; end that first");
    });
}

mpsnn_status mpsnn_profile_end(mpsnn_device device) {
    return call("profile", [&] {
        require_profiles(device);
        require_state(record(false), "none is being recorded; begin one first");
    });
}

mpsnn_status mpsnn_profile_read(mpsnn_device device, mpsnn_profile_entry *entries, size_t capacity,
                                size_t *count) {
    return call("profile", [&] {
        require_array(entries, capacity, "entries");
        pointee(count, "count");
        require_profiles(device);
        check(unlocked([&] { return backend().profile_read(entries, capacity, count); }));
    });
}
