// Apple's class for each kind of image kernel.
#pragma once

#include "mpsnn.h"

namespace core {

struct KernelClasses {
    mpsnn_family family;
    uint32_t kind;
    const char *forward, *gradient; // null without a gradient kernel
};

// Both fail for what has no kernel.
const KernelClasses &kernel_classes(mpsnn_family family, uint32_t kind);
const char *kernel_class(const mpsnn_image_kernel &description);

} // namespace core
