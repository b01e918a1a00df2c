/* Apple's classes as the stand-in's own sources see them, with their instance variables. */
#pragma once

/* The generated headers need the root class, so it comes first. */
#import "object.h"

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

/* Every property is given a variable, even one that is computed. */
#pragma clang diagnostic ignored "-Wunused-property-ivar"
