/* GNUstep includes this file when blocks are on, and the GCC runtime has none. */
#pragma once

#include <Block.h>
