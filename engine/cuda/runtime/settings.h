// The CUDA device's settings, which come from the environment variables in docs/cuda.md.
#pragma once

namespace engine::cuda {

struct Settings {
    bool allows_tf32, uses_graphs, autotunes, uses_libraries, caches_blocks;
};

// Reads the environment on the first call. Throws if a variable has an invalid value.
const Settings &settings();

} // namespace engine::cuda
