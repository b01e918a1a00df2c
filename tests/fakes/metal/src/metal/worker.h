/* The stand-in's threads. */
#pragma once

#import "object.h"

/* A block as an object, which under the GCC runtime it is not. */
@interface StandInTask : StandInObject {
@public
    void (^_run)(void);
}
+ (instancetype)taskWithBlock:(void (^)(void))block;
@end

#pragma GCC visibility push(hidden)

/* Each of the two threads runs its blocks in order, every one in a pool of its own. */
void standin_run_on_gpu_thread(void (^block)(void));
void standin_run_on_handler_thread(void (^block)(void));
BOOL standin_is_handler_thread(void);
/* Returns when the handler thread has nothing left to run or to release. */
void standin_drain_handlers(void);

/* Runs a block on a new thread, and waits for it. */
void standin_run_elsewhere(void (^block)(void));

#pragma GCC visibility pop
