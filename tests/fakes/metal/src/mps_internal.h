/* Declares the private methods that the stand-in adds to MPSImage, MPSState and MPSKernel. */
#pragma once

#import "metal/storage.h"

/* The methods of a temporary class, whose `_readCounter` holds its read count. */
#define TEMPORARY_METHODS                                                                                    \
    -(NSUInteger)readCount {                                                                                 \
        return _readCounter.readCount;                                                                       \
    }                                                                                                        \
    -(void)setReadCount : (NSUInteger)count {                                                                \
        REQUIRE(_readCounter, "the read count of a permanent %s was set", object_getClassName(self));        \
        _readCounter.readCount = count;                                                                      \
    }                                                                                                        \
    -(void)dealloc {                                                                                         \
        [_readCounter checkEndOf:self];                                                                      \
        [super dealloc];                                                                                     \
    }

@interface MPSImage (StandIn)
/* Returns an MPSTemporaryImage if the texture has a read counter. */
+ (MPSImage *)imageWithTexture:(StandInTexture *)texture;
- (mpsnn_size)extent;
/* Checks that a kernel may read the image. The read is not counted. */
- (void)readOn:(StandInCommandBuffer *)commands;
- (void)writeOn:(StandInCommandBuffer *)commands;
@end

@interface MPSState (StandIn)
- (instancetype)initWithStandInResources:(NSArray<StandInResource *> *)resources
                                 counter:(StandInReadCounter *)counter;
- (void)useOn:(StandInCommandBuffer *)commands;
@end

@interface MPSKernel (StandIn)
/* Returns the command buffer to encode into, and has it retain the engine's kernel. */
- (StandInCommandBuffer *)beginEncoding:(id<MTLCommandBuffer>)commandBuffer;
@end

#pragma GCC visibility push(hidden)

/* Describes a single managed image, like those that the framework makes for itself. */
mpsnn_image_descriptor standin_managed_layout(mpsnn_size size, MPSImageFeatureChannelFormat format);

/* Returns the descriptor that is suggested to a padding policy or an allocator. */
MPSImageDescriptor *standin_descriptor(mpsnn_image_shape shape);
MPSImageBatch *standin_allocate(id<MPSImageAllocator> allocator, id<MTLCommandBuffer> commandBuffer,
                                MPSImageDescriptor *descriptor, MPSKernel *kernel, NSUInteger count);

/* The layout of a client's memory. A stride of 0 means dense. */
typedef struct {
    MPSDataLayout layout;
    NSUInteger columnBytes, rowBytes, imageBytes;
} StandInStrides;

/* Copies between a client's memory and a part of an image. */
void standin_transfer(StandInTexture *texture, BOOL isWrite, const void *bytes, StandInStrides strides,
                      MTLRegion region, MPSImageReadWriteParams channels, NSUInteger imageIndex);

#pragma GCC visibility pop
