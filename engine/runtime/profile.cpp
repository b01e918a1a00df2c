// Adds a timed command to its entry in the profile.
#include "runtime/profile.h"

#include <algorithm>
#include <cstdio>

namespace engine {

void Profile::add(const Command &command, double seconds) {
    const ProfileTag &tag = command.tag;
    const Key key{tag.origin, tag.name, tag.shape};
    auto found = indices_.find(key);
    if (found == indices_.end()) {
        mpsnn_profile_entry &entry = entries_.emplace_back();
        std::snprintf(entry.name, sizeof entry.name, "%s", tag.name);
        std::snprintf(entry.label, sizeof entry.label, "%s", tag.origin ? tag.origin->label.c_str() : "");
        std::copy(tag.shape.begin(), tag.shape.end(), entry.shape);
        found = indices_.emplace(key, entries_.size() - 1).first;
    }
    mpsnn_profile_entry &entry = entries_[found->second];
    entry.calls++;
    entry.seconds += seconds;
    entry.flops += command.cost.flops;
    entry.fast_paths |= profile_notes.fast_paths;
    entry.plans += profile_notes.has_new_plan;
    entry.prepacks += profile_notes.has_prepacked;
}

} // namespace engine
