/* The memory behind images, matrices, vectors and states. */
#pragma once

#import "metal/commands.h"

/* What makes a resource temporary: its read count and its command buffer. A permanent one has a nil lease.
 * The engine's memory is permanent either way. */
@interface StandInReadCounter : StandInObject {
    NSObject *_chain;
    StandInReadCounter *_parent;
    NSUInteger _readCount;
}
@property(nonatomic) NSUInteger readCount;
+ (instancetype)counterOn:(StandInCommandBuffer *)commands;
/* For a view, which holds one of this lease's counts until its own are used up. */
- (instancetype)childCounter;
- (void)checkUseOn:(StandInCommandBuffer *)commands;
- (void)countRead;
- (void)checkEndOf:(id)owner;
@end

@interface StandInResource : StandInObject <MTLResource> {
@public
    StandInEngineObject *_gpu;
    StandInDevice *_device;
    NSString *_label;
    StandInReadCounter *_readCounter;
    MTLStorageMode _storageMode;
    NSUInteger _allocatedSize;
}
/* A lease makes the storage private. `size` is what the device is charged. */
- (void)setUpOn:(id<MTLDevice>)device
           mode:(MTLStorageMode)mode
        counter:(StandInReadCounter *)counter
           size:(NSUInteger)size;
- (BOOL)hasSeparateCopies;
/* Checks that the command buffer may use the resource, and has it kept alive. */
- (void)useOn:(StandInCommandBuffer *)commands;
/* Does nothing unless the storage is managed. */
- (void)synchronizeOn:(StandInCommandBuffer *)commands;
@end

@protocol StandInSeparateCopies
- (void)copyToCPU;
@end

@interface StandInBuffer : StandInResource <MTLBuffer, StandInSeparateCopies> {
@public
    NSUInteger _length;
    NSUInteger _start, _capacity; /* within the engine's buffer */
    void *_gpuBytes, *_cpuBytes;
}
/* Zeros, or garbage for a temporary. Nil if memory is short. */
+ (instancetype)bufferOn:(id<MTLDevice>)device
                  length:(NSUInteger)length
                    mode:(MTLStorageMode)mode
                 counter:(StandInReadCounter *)counter;
/* A temporary over part of a buffer that the engine hands over. */
+ (instancetype)adopt:(void *)pointer
                start:(NSUInteger)start
               length:(NSUInteger)length
                   on:(StandInCommandBuffer *)commands
              counter:(StandInReadCounter *)counter;
/* The part of the engine's buffer that a matrix of its making covers. Managed, unless there is a lease. */
+ (instancetype)adopt:(const mpsnn_backend_matrix *)made
                   on:(id<MTLDevice>)device
              counter:(StandInReadCounter *)counter;
- (void)fill:(NSRange)range value:(uint8_t)value on:(StandInCommandBuffer *)commands;
@end

/* 32-bit elements in a buffer, which is nil for an absent operand. */
typedef struct {
    StandInBuffer *buffer;
    NSUInteger offset, rows, columns, rowBytes;
} StandInRows;

@interface StandInTexture : StandInResource <StandInSeparateCopies> {
@public
    StandInEngineObject *_cpu;
    StandInTexture *_parent;
    mpsnn_image_descriptor _layout;
    NSUInteger _firstSlice; /* among those of the texture that is no view */
    BOOL _isWritten;
}
/* Takes over the engine's image `pointer`, or makes one if that is null. Nil if memory is short. */
+ (instancetype)textureOn:(id<MTLDevice>)device
                   layout:(mpsnn_image_descriptor)layout
                  counter:(StandInReadCounter *)counter
                 adopting:(void *)pointer;
- (instancetype)viewOfSlices:(NSRange)slices
                    channels:(NSUInteger)channels
                     counter:(StandInReadCounter *)counter;
- (BOOL)overlaps:(StandInTexture *)other;
- (void)checkWritten;
- (void)markWritten;
/* What the CPU sees. The bytes are dense, channels last. */
- (void)read:(mpsnn_box)box into:(void *)bytes;
- (void)write:(mpsnn_box)box from:(const void *)bytes;
/* One whole image as the GPU sees it, for the steps of a command buffer. */
- (NSMutableData *)gpuImage:(NSUInteger)index;
- (void)setGPUImage:(NSUInteger)index to:(NSData *)data;
@end

#pragma GCC visibility push(hidden)

StandInBuffer *standin_buffer(id<MTLBuffer> buffer);
/* Whether the rows end within `length` bytes. */
BOOL standin_rows_fit(StandInRows rows, NSUInteger length);
/* Uses the buffer on the command buffer, and gives the rows in the engine's terms. */
mpsnn_rows standin_use_rows(StandInRows rows, StandInCommandBuffer *commands);

NSUInteger standin_size_of(MPSDataType type);
NSUInteger standin_element_size(MPSImageFeatureChannelFormat format);
float standin_element(const void *bytes, MPSImageFeatureChannelFormat format, NSUInteger index);
static inline NSUInteger standin_slices(NSUInteger channels) { return (channels + 3) / 4; }
static inline NSUInteger standin_element_count(mpsnn_size size) {
    return size.width * size.height * size.channels;
}
static inline BOOL standin_same_size(mpsnn_size a, mpsnn_size b) { return !memcmp(&a, &b, sizeof a); }

/* The objects of a batch, each once, in order. */
NSArray *standin_distinct(NSArray *batch);

#pragma GCC visibility pop
