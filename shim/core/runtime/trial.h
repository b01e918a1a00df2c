// Judges a doubtful device by a small result, computed in a child process that may abort or hang instead.
#pragma once

#include "base/call.h"

#include <optional>

namespace core {

// In that child: which of the listed devices is on trial.
std::optional<size_t> device_on_trial();

// Runs the program on the device at `index`. Returns why the device failed, or nothing if it passed.
std::string run_trial(const std::string &program, size_t index);

} // namespace core
