// How long the pieces of work took, added up by title.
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
    // In the order in which they first ran.
    const std::vector<mpsnn_profile_entry> &entries() const { return entries_; }

private:
    // It keeps the origin, so that no later one has the same address.
    using Key = std::tuple<std::shared_ptr<const Origin>, std::string_view, std::array<uint64_t, 4>>;

    std::map<Key, size_t> indices_;
    std::vector<mpsnn_profile_entry> entries_;
};

} // namespace engine
