// The random number kernels, Philox and MTGP32.
#import "matrix_views.h"

#include <math.h>

@interface PMNRandom : PMNOwner {
@public
    MPSMatrixRandom *kernel;
    bool hasDrawn;
}
@end

@implementation PMNRandom
- (void)setLabel:(NSString *)label {
    kernel.label = label;
}
@end

static MPSMatrixRandomDistributionDescriptor *distributionOf(const mpsnn_random *p) {
    if (p->distribution == MPSNN_DISTRIBUTION_DEFAULT)
        return [MPSMatrixRandomDistributionDescriptor defaultDistributionDescriptor];
    if (p->distribution == MPSNN_DISTRIBUTION_UNIFORM)
        return [MPSMatrixRandomDistributionDescriptor uniformDistributionDescriptorWithMinimum:p->minimum
                                                                                       maximum:p->maximum];
    if (isinf(p->minimum) && isinf(p->maximum))
        return [MPSMatrixRandomDistributionDescriptor
            normalDistributionDescriptorWithMean:p->mean
                               standardDeviation:p->standard_deviation];
    return [MPSMatrixRandomDistributionDescriptor normalDistributionDescriptorWithMean:p->mean
                                                                     standardDeviation:p->standard_deviation
                                                                               minimum:p->minimum
                                                                               maximum:p->maximum];
}

static mpsnn_status randomCreate(void *handle, const mpsnn_random *p, void **out) {
    return PMNGuard(^{
        id<MTLDevice> device = handle;
        if (p->position > UINT32_MAX)
            PMNFail(MPSNN_ERROR_UNSUPPORTED,
                    "position is %llu; Apple's kernels cannot seek, so it must be below 2^32",
                    (unsigned long long)p->position);
        MPSMatrixRandomDistributionDescriptor *distribution =
            PMNRequire(distributionOf(p), "MPSMatrixRandomDistributionDescriptor", device);
        const bool isPhilox = p->kind == MPSNN_RANDOM_PHILOX;
        MPSMatrixRandom *kernel =
            isPhilox ? PMNAutorelease([[MPSMatrixRandomPhilox alloc] initWithDevice:device
                                                                destinationDataType:(MPSDataType)p->data_type
                                                                               seed:p->seed
                                                             distributionDescriptor:distribution])
                     : PMNAutorelease([[MPSMatrixRandomMTGP32 alloc] initWithDevice:device
                                                                destinationDataType:(MPSDataType)p->data_type
                                                                               seed:p->seed
                                                             distributionDescriptor:distribution]);
        PMNRequire(kernel, isPhilox ? "MPSMatrixRandomPhilox" : "MPSMatrixRandomMTGP32", device);
        kernel.batchSize = 1;
        PMNRandom *random = PMNAutorelease([PMNRandom new]);
        random->kernel = [random keep:kernel as:@"kernel"];
        *out = PMNRetainForCore(random);
    });
}

// Apple's kernels cannot seek. To reach a position in the stream, a kernel draws the earlier values and
// discards them.
static void skipBlocks(MPSMatrixRandom *kernel, id<MTLCommandBuffer> commands, uint64_t blocks) {
    for (uint64_t chunk = 0; blocks > 0; blocks -= chunk) {
        chunk = blocks < 1 << 22 ? blocks : 1 << 22;
        MPSTemporaryVector *dropped = PMNTemporaryVector(commands, 4 * chunk, kernel.destinationDataType);
        [kernel encodeToCommandBuffer:commands destinationVector:dropped];
        dropped.readCount = 0;
    }
}

static mpsnn_status randomEncode(void *handle, void *commands, const mpsnn_random *p,
                                 const mpsnn_rows *rows) {
    return PMNGuard(^{
        PMNRandom *random = handle;
        const MPSDataType type = (MPSDataType)p->data_type;
        if (!random->hasDrawn)
            skipBlocks(random->kernel, commands, p->position);
        random->hasDrawn = true;
        if (rows->rows > 1 || rows->offset > 0) {
            [random->kernel encodeToCommandBuffer:commands destinationMatrix:PMNMatrixOverRows(*rows, type)];
            return;
        }
        // Apple's sample code uses the vector encode, so that encode is preferred where it fits.
        MPSVectorDescriptor *descriptor = [MPSVectorDescriptor vectorDescriptorWithLength:rows->columns
                                                                                  vectors:1
                                                                              vectorBytes:4 * rows->columns
                                                                                 dataType:type];
        MPSVector *vector = PMNAutorelease([[MPSVector alloc] initWithBuffer:rows->buffer
                                                                  descriptor:descriptor]);
        [random->kernel encodeToCommandBuffer:commands
                            destinationVector:PMNRequire(vector, "MPSVector", random->kernel.device)];
    });
}

void PMNRegisterRandomKernels(mpsnn_backend_table *table) {
    table->random_create = randomCreate;
    table->random_encode = randomEncode;
}
