#include "cpu/isa.h"

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace engine::cpu {
namespace {

// The best comes first.
std::vector<Isa> usable() {
    std::vector<Isa> sets;
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
        sets.push_back(avx512_isa());
    if (has_avx2)
        sets.push_back(avx2_isa());
#endif
    sets.push_back(baseline_isa());
    Isa reference = baseline_isa();
    reference.name = "reference";
    reference.uses_reference = true;
    sets.push_back(reference);
    return sets;
}

Isa choose() {
    const char *wanted = std::getenv("PYMPSNN_KERNELS");
    std::string names;
    for (const Isa &set : usable()) {
        if (!wanted || !*wanted || std::string(wanted) == set.name)
            return set;
        names += (names.empty() ? "" : ", ") + std::string(set.name);
    }
    throw std::invalid_argument("PYMPSNN_KERNELS is '" + std::string(wanted ? wanted : "") +
                                "'; this processor can run " + names);
}

} // namespace

const Isa &isa() {
    static const Isa chosen = choose();
    return chosen;
}

} // namespace engine::cpu
