/* Declares Apple's classes for the stand-in's own sources, which also see their instance variables. */
#pragma once

/* The generated headers need the root class, so it comes first. */
#import "object.h"

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

/* The generator gives every property an instance variable, even a computed property. */
#pragma clang diagnostic ignored "-Wunused-property-ivar"
