#include "runtime/profile.h"

#include <algorithm>
#include <cstdio>

namespace engine {

void Profile::add(const Piece &piece, double seconds) {
    const Title &title = piece.title;
    const Key key{title.origin, title.name, title.shape};
    auto found = places_.find(key);
    if (found == places_.end()) {
        mpsnn_profile_entry &entry = entries_.emplace_back();
        std::snprintf(entry.name, sizeof entry.name, "%s", title.name);
        std::snprintf(entry.label, sizeof entry.label, "%s", title.origin ? title.origin->label.c_str() : "");
        std::copy(title.shape.begin(), title.shape.end(), entry.shape);
        found = places_.emplace(key, entries_.size() - 1).first;
    }
    mpsnn_profile_entry &entry = entries_[found->second];
    entry.calls++;
    entry.seconds += seconds;
    entry.flops += piece.cost.flops;
}

} // namespace engine
