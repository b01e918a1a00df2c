// The share of the processors that Linux's control groups, and so containers, allow this process.
#pragma once

#include <cstddef>
#include <string>

namespace engine::cpu {

// The tightest limit of its group and of those above, rounded up to whole processors, or SIZE_MAX if none can
// be read. `root` is put before every path.
size_t processor_quota(const std::string &root = "");

} // namespace engine::cpu
