// Detects the processor's instruction sets, and picks the SIMD kernels for the best one.
#include "cpu/simd/isa.h"

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace engine::cpu {
namespace {

#if defined(__x86_64__) && !defined(MPSNN_BASELINE_ONLY)
struct X86Features {
    bool avx2, avx512;
};

// The processor must have the instructions, and the operating system must save their registers.
X86Features x86_features() {
    unsigned a = 0, b = 0, basic = 0, d = 0, extended = 0, c = 0, saved = 0;
    if (!__get_cpuid(1, &a, &b, &basic, &d) || !(basic & bit_OSXSAVE) ||
        !__get_cpuid_count(7, 0, &a, &extended, &c, &d))
        return {};
    asm("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    const auto has = [](unsigned word, unsigned bits) { return (word & bits) == bits; };
    const bool avx2 = has(basic, bit_FMA | bit_F16C) && has(extended, bit_AVX2) && has(saved, 0x06);
    return {avx2, avx2 && has(extended, bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW) &&
                      has(saved, 0xE0)};
}
#endif

// The usable instruction sets, best first.
std::vector<Isa> usable() {
    std::vector<Isa> sets;
#if defined(__x86_64__) && !defined(MPSNN_BASELINE_ONLY)
    const X86Features features = x86_features();
    if (features.avx512)
        sets.push_back(avx512_isa());
    if (features.avx2)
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
