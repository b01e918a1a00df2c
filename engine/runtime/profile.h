// The profile: call counts, time and FLOPs of commands, summed by origin, name and shape.
#pragma once

#include "backend.h"
#include "base/command.h"

#include <map>
#include <string_view>
#include <tuple>
#include <vector>

namespace engine {

class Profile {
public:
    void add(const Command &command, double seconds);
    // The entries are in the order in which they first ran.
    const std::vector<mpsnn_profile_entry> &entries() const { return entries_; }

private:
    // The key keeps the origin alive, so that a later origin cannot reuse its address.
    using Key = std::tuple<std::shared_ptr<const Origin>, std::string_view, std::array<uint64_t, 4>>;

    std::map<Key, size_t> indices_;
    std::vector<mpsnn_profile_entry> entries_;
};

} // namespace engine
