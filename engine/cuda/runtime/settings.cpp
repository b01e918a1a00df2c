// Parses PYMPSNN_TF32 and PYMPSNN_CUDA_OFF.
#include "cuda/runtime/settings.h"

#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

namespace engine::cuda {
namespace {

std::string variable(const char *name) {
    const char *value = std::getenv(name);
    return value ? value : "";
}

Settings read_settings() {
    const std::string tf32 = variable("PYMPSNN_TF32"), off = variable("PYMPSNN_CUDA_OFF");
    if (!tf32.empty() && tf32 != "0" && tf32 != "1")
        throw std::invalid_argument("PYMPSNN_TF32 is '" + tf32 + "'; it must be 0 or 1");
    Settings read{tf32 == "1", true, true, true, true};
    std::istringstream words(off);
    for (std::string word; std::getline(words, word, ',');) {
        bool *named = word == "replay"      ? &read.uses_graphs
                      : word == "timing"    ? &read.autotunes
                      : word == "libraries" ? &read.uses_libraries
                      : word == "pool"      ? &read.caches_blocks
                                            : nullptr;
        if (!named)
            throw std::invalid_argument(
                "PYMPSNN_CUDA_OFF is '" + off +
                "'; it must list some of replay, timing, libraries and pool, with commas");
        *named = false;
    }
    return read;
}

} // namespace

const Settings &settings() {
    static const Settings read = read_settings();
    return read;
}

} // namespace engine::cuda
