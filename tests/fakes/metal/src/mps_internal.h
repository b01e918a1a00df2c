/* What the stand-in's kernels need of MPS's images, states and kernels beyond Apple's methods. */
#pragma once

#import "metal/storage.h"

/* For a temporary class, whose `_lease` holds its read count. */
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
/* An MPSTemporaryImage if the texture has a lease. */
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
/* The buffer that takes the kernel's work, and keeps the engine's kernel alive. */
- (StandInCommandBuffer *)beginEncoding:(id<MTLCommandBuffer>)commandBuffer;
@end

#pragma GCC visibility push(hidden)

/* One managed image, as the framework makes them for itself. */
mpsnn_image_descriptor standin_managed_layout(mpsnn_size size, MPSImageFeatureChannelFormat format);

/* What is suggested to a padding policy or an allocator. */
MPSImageDescriptor *standin_descriptor(mpsnn_image_shape shape);
MPSImageBatch *standin_allocate(id<MPSImageAllocator> allocator, id<MTLCommandBuffer> commandBuffer,
                                MPSImageDescriptor *descriptor, MPSKernel *kernel, NSUInteger count);

/* Where a box's elements lie in a client's memory. A stride of 0 is the dense one. */
typedef struct {
    MPSDataLayout layout;
    NSUInteger columnBytes, rowBytes, imageBytes;
} StandInStrides;

/* Copies between a client's memory and a part of an image. */
void standin_transfer(StandInTexture *texture, BOOL isWrite, const void *bytes, StandInStrides strides,
                      MTLRegion region, MPSImageReadWriteParams channels, NSUInteger imageIndex);

#pragma GCC visibility pop
