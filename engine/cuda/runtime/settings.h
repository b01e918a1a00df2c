// What the environment allows a GPU. docs/cuda.md describes the variables.
#pragma once

namespace engine::cuda {

struct Settings {
    bool allows_tf32, uses_graphs, autotunes, uses_libraries, caches_blocks;
};

// Read once. Throws at a value that means nothing.
const Settings &settings();

} // namespace engine::cuda
