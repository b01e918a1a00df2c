// What the files that fill in the back-end table share.
#pragma once

#include "runtime/device.h"

#include <cstdio>
#include <exception>

namespace engine {

inline thread_local char message[512];

template <class Body>
mpsnn_status guarded(Body body) noexcept {
    try {
        body();
        return MPSNN_OK;
    } catch (const std::bad_alloc &) {
        std::snprintf(message, sizeof message, "out of memory; use a smaller batch");
        return MPSNN_ERROR_MEMORY;
    } catch (const std::exception &error) {
        std::snprintf(message, sizeof message, "%s", error.what());
        return MPSNN_ERROR_BACKEND;
    }
}

// On the device of an object, which may be the device's own.
template <class Body>
mpsnn_status guarded(void *object, Body body) noexcept {
    return guarded([&] {
        const Device::Scope scope(*as<Object>(object).device);
        Device::current().require_usable();
        body();
    });
}

template <class T, class... Arguments>
mpsnn_status create(void *owner, void **out, const Arguments &...arguments) noexcept {
    return guarded(owner, [&] { *out = to_handle(std::make_unique<T>(arguments...)); });
}

// Temporaries, which are made for a command buffer, are deferred.
inline Memory::When when_for(void *command_buffer) {
    return command_buffer ? Memory::When::Deferred : Memory::When::Now;
}

void add_image_kernels(mpsnn_backend_table &t);

} // namespace engine
