// Chooses the back end for the process.
#pragma once

#include "base/call.h"

#include <vector>

namespace core {

struct BackendSelection {
    const mpsnn_backend_table *table = nullptr;
    const char *name = nullptr;
    std::string reason;
    bool is_fallback = false;
    std::vector<mpsnn_device_properties> devices; // at least one device is supported
};

// Fails if the back end that PYMPSNN_BACKEND names is unusable, or if no back end is usable.
BackendSelection select_backend();

} // namespace core
