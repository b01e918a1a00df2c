/* What every file of the stand-in uses: failure, switches, the engine, and the root class. */
#pragma once

#import <Foundation/Foundation.h>

#include <objc/runtime.h>

#include "backend.h"

#pragma GCC visibility push(hidden)

/* Prints "stand-in: <reason>" and aborts, as a failed assertion of Metal's does. */
void standin_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
#define REQUIRE(condition, ...) ((condition) ? (void)0 : standin_fail(__VA_ARGS__))

BOOL standin_switch(const char *name);
/* Whether "nil:name" is set. It raises if "raise:name" is. */
BOOL standin_fails_to_create(const char *name);

#define ENGINE mpsnn_engine_table()
void *standin_engine_device(void);
/* For engine calls that Apple's API gives no way to fail. */
void standin_check(mpsnn_status status);

/* +alloc for the stand-in's own needs, which the nil: and raise: switches leave alone. */
id standin_alloc(Class kind);
#define ALLOC(Kind) ((Kind *)standin_alloc([Kind class]))
#define NEW(Kind) [[ALLOC(Kind) init] autorelease]

#pragma GCC visibility pop

/* Counts its instances, and turns mistakes of ownership into aborts. It releases the objects in the instance
 * variables of its subclasses, which therefore seldom need a -dealloc. */
@interface StandInObject : NSObject {
    BOOL _isImmortal;
}
/* For an object that lasts as long as the process. */
- (instancetype)makeImmortal;
/* An owned copy that shares the objects in the instance variables. */
- (instancetype)newClone;
@end

/* Owns one object of the engine. */
@interface StandInEngineObject : StandInObject {
@public
    void *_pointer;
    _Atomic unsigned _pendingUses; /* by command buffers that are committed and unfinished */
}
+ (instancetype)adopt:(void *)pointer;
@end

/* The filter that makes an image or state node. The node does not keep it alive. */
typedef struct {
    void *filter;
    BOOL isFreed;
} StandInOrigin;

@class StandInCell, StandInLayer, StandInReadCounter, StandInGraphIR, StandInStateRecord, StandInTexture,
    StandInWeightLayout;
