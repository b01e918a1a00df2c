// The share of the processors and of the memory that Linux's control groups, and so containers, allow this
// process.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace engine::cpu {

// The tightest limit of its group and of those above, rounded up to whole processors, or SIZE_MAX if none can
// be read. `root` is put before every path.
size_t processor_quota(const std::string &root = "");

// A limit on memory, and the lines of a file that say how much of it is in use and cannot be reclaimed.
struct MemoryQuota {
    size_t used() const; // 0 if it cannot be read

    size_t limit;
    std::string file;
    std::vector<std::string> keys;
};

// The machine's, with its swap space, and any tighter ones of the process's group and of those above.
std::vector<MemoryQuota> memory_quotas(const std::string &root = "");

} // namespace engine::cpu
