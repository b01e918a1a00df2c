// What the Objective-C files share. They translate the back-end table into messages, and hold no policy.
//
// Reference counts are manual and live in guard.m. Everything else holds only autoreleased objects, so an
// exception leaks nothing. Instance variables sit in @interface, and blocks are never treated as objects, so
// that the same source also builds with GCC's runtime.
#import <Foundation/Foundation.h>
#import <Metal/Metal.h>
#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include "backend.h"
#include "rules.h"

// ---- guard.m ----

// Runs the body in an autorelease pool, and turns any exception into a status and a message.
mpsnn_status PMNGuard(void (^body)(void));
const char *PMNLastError(void);
__attribute__((noreturn, format(printf, 2, 3))) void PMNFail(mpsnn_status status, const char *format, ...);
// Returns the object, or fails because Apple's `what` came back nil.
id PMNRequire(id object, const char *className, id<MTLDevice> device);

// Takes the reference that alloc, new or copy gave, and leaves it to the pool.
id PMNAutorelease(__attribute__((ns_consumed)) id object);
// A reference for the core, which gives it back to PMNRelease(). Nil stays null.
void *PMNRetainForCore(id object);
void PMNRelease(void *object);

// Whatever keeps objects beyond one call keeps them here, and its instance variables only point to them.
@interface PMNOwner : NSObject <NSCopying> {
    NSMutableDictionary *_kept;
}
// Replaces what was kept under that name, and returns `object`, which may be nil.
- (id)keep:(id)object as:(NSString *)name;
@end

// ---- Each file fills in its part of the table ----

void PMNRegisterDevices(mpsnn_backend_table *table);
void PMNRegisterResources(mpsnn_backend_table *table);
void PMNRegisterRandomKernels(mpsnn_backend_table *table);
void PMNRegisterOptimizers(mpsnn_backend_table *table);
void PMNRegisterMatrixKernels(mpsnn_backend_table *table);
void PMNRegisterRecurrentLayers(mpsnn_backend_table *table);
void PMNRegisterGraphs(mpsnn_backend_table *table);
void PMNRegisterImageKernels(mpsnn_backend_table *table);
void PMNRegisterStates(mpsnn_backend_table *table);
void PMNRegisterSoftMaxLoss(mpsnn_backend_table *table);

// ---- resources.m ----

// The core does the counting, so a temporary gets more reads than it will ever see, until its lease ends.
static const NSUInteger PMNPinnedReadCount = 1 << 30;
MPSImage *PMNPinned(MPSImage *image);
MPSState *PMNPinnedState(MPSState *state);
// A temporary that the core never gets must not be released with reads left.
void PMNDropUnlessPinned(MPSImage *image);
// A temporary vector of this many 32-bit elements. Its read count is 1.
MPSTemporaryVector *PMNTemporaryVector(id<MTLCommandBuffer> commands, NSUInteger length, MPSDataType type);
void PMNClear(id<MTLBuffer> buffer, id<MTLCommandBuffer> commands);

static inline MTLSize PMNSize(mpsnn_size size) { return MTLSizeMake(size.width, size.height, size.channels); }
static inline NSString *PMNString(const char *text) {
    return text ? [NSString stringWithUTF8String:text] : nil;
}
// Wraps a C array of the core's objects. A null array gives nil.
static inline NSArray *PMNArray(void *const *objects, NSUInteger count) {
    return objects ? [NSArray arrayWithObjects:(const id *)objects count:count] : nil;
}
