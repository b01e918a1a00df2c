#include "family.h"

#include <algorithm>

namespace core {

const Family &family_of(mpsnn_family id) {
    // Never destroyed, since nodes may be released during exit.
    static const std::vector<Family> &families = *[] {
        auto *all = new std::vector<Family>;
        for (const auto add : {add_window_families, add_pointwise_families, add_normalization_families,
                               add_shape_families, add_loss_families})
            add(*all);
        std::sort(all->begin(), all->end(), [](const Family &a, const Family &b) { return a.id < b.id; });
        return all;
    }();
    require_range(id, 0, families.size() - 1, "family");
    return families[id];
}

} // namespace core
