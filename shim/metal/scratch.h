// Images and memory that the core never sees.
#import "common.h"

// A Float32 temporary with a read count of 1.
MPSImage *PMNScratchImage(mpsnn_size size, id<MTLCommandBuffer> commands);
// A permanent Float32 image.
MPSImage *PMNOnes(mpsnn_size size, id<MTLDevice> device);
// They last as long as the pool.
void *PMNScratchMemory(size_t count, size_t size);
// A permanent float32 image.
MPSImage *PMNFloatImage(mpsnn_size size, id<MTLDevice> device);
