/* The stand-in's own controls, in plain C. README.md lists the switches. */
#pragma once

#include <stddef.h>

#define METAL_STANDIN_EXPORT extern __attribute__((visibility("default")))

/* Replaces the switches, which start as the value of METAL_STANDIN. An unknown one aborts. */
METAL_STANDIN_EXPORT void metal_standin_configure(const char *switches);

/* Lets the handlers of finished command buffers return, then counts the objects that are alive, apart from
 * those that last as long as the process. `report` may be null; it gets a "Class count" line for each class.
 */
METAL_STANDIN_EXPORT size_t metal_standin_live_objects(char *report, size_t capacity);

/* How often the stand-in has sent a selector, such as "load", to a data source. */
METAL_STANDIN_EXPORT unsigned metal_standin_call_count(const char *selector);
