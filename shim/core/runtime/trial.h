// Tests a doubtful Metal device, such as a virtual one. The test runs in a child process, which may safely
// abort or hang.
#pragma once

#include "base/call.h"

#include <optional>

namespace core {

// In the child process, the index of the device under test.
std::optional<size_t> device_on_trial();

// Returns why the device at `index` failed the trial, or an empty string if it passed.
std::string run_trial(const std::string &program, size_t index);

} // namespace core
