/* The kernels that move or resample values, and their gradients. */
#import "kernels/kernels.h"

static id init_upsampling(MPSKernel *kernel, id<MTLDevice> device, mpsnn_upsampling upsampling) {
    REQUIRE(upsampling.scale_factor_x > 0 && upsampling.scale_factor_y > 0, "an upsampling factor is 0");
    return [kernel initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.upsampling = upsampling;
    }];
}

static mpsnn_resize resize(NSUInteger width, NSUInteger height, BOOL alignsCorners) {
    REQUIRE(width > 0 && height > 0, "a resize has a size of 0");
    return (mpsnn_resize){width, height, alignsCorners != NO};
}

// clang-format off
#define RESHAPED reshapedWidth:(NSUInteger)width reshapedHeight:(NSUInteger)height reshapedFeatureChannels:(NSUInteger)channels
#define RESHAPE_FORMS(Batch, s) \
    - (id)encode##Batch##ToCommandBuffer:(id)commands sourceImage##s:(id)source RESHAPED { \
        return ENCODE(.sources = {source}, .reshaped = {width, height, channels}); \
    } \
    - (id)encode##Batch##ToCommandBuffer:(id)commands sourceImage##s:(id)source destinationState##s:(MPSState##Batch **)states \
        destinationStateIsTemporary:(BOOL)isTemporary RESHAPED { \
        return ENCODE(.sources = {source}, .reshaped = {width, height, channels}, .madeStates = states, \
                      .makesTemporaryStates = isTemporary); \
    }

#define UPSAMPLING_INITIALIZER \
    - (instancetype)initWithDevice:(id<MTLDevice>)device integerScaleFactorX:(NSUInteger)x integerScaleFactorY:(NSUInteger)y { \
        return init_upsampling(self, device, (mpsnn_upsampling){x, y, NO}); \
    }
#define LINK_FACTORS \
    LINK(_scaleFactorX, parameters.upsampling.scale_factor_x), LINK(_scaleFactorY, parameters.upsampling.scale_factor_y)
#define LINK_SIZE LINK(_resizeWidth, parameters.resize.width), LINK(_resizeHeight, parameters.resize.height)
#define LINK_PADDING(property, side) \
    LINK(property.x, parameters.pad.side.width), LINK(property.y, parameters.pad.side.height), \
    LINK(property.channel, parameters.pad.side.channels)
// clang-format on

KERNEL_CLASS(MPSNNSlice, );
KERNEL_CLASS(MPSNNReshape, SINGLE_AND_BATCH(RESHAPE_FORMS));
KERNEL_CLASS(MPSNNReshapeGradient, );
KERNEL_CLASS(MPSNNPadGradient, );

@implementation MPSNNPad

GENERATED_MPSNNPad;
LINKS(LINK_PADDING(_paddingSizeBefore, before), LINK_PADDING(_paddingSizeAfter, after),
      LINK(_fillValue, parameters.pad.fill_value));

- (instancetype)initWithDevice:(id<MTLDevice>)device
             paddingSizeBefore:(MPSImageCoordinate)before
              paddingSizeAfter:(MPSImageCoordinate)after {
    return [self initWithDevice:device paddingSizeBefore:before paddingSizeAfter:after fillValueArray:nil];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
             paddingSizeBefore:(MPSImageCoordinate)before
              paddingSizeAfter:(MPSImageCoordinate)after
                fillValueArray:(NSData *)values {
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.pad.before = (mpsnn_size){before.x, before.y, before.channel};
        op->parameters.pad.after = (mpsnn_size){after.x, after.y, after.channel};
        op->arrays[0] = [self keepFloats:values.bytes count:values.length / sizeof(float)];
    }];
}

@end

KERNEL_CLASS(MPSCNNUpsampling, LINKS(LINK_FACTORS, LINK(_alignCorners, parameters.upsampling.align_corners)));
KERNEL_CLASS(MPSCNNUpsamplingNearest, UPSAMPLING_INITIALIZER);
KERNEL_CLASS(MPSCNNUpsamplingGradient, LINKS(LINK_FACTORS));
KERNEL_CLASS(MPSCNNUpsamplingNearestGradient, UPSAMPLING_INITIALIZER);
KERNEL_CLASS(MPSCNNUpsamplingBilinearGradient, UPSAMPLING_INITIALIZER);

@implementation MPSCNNUpsamplingBilinear

UPSAMPLING_INITIALIZER;

- (instancetype)initWithDevice:(id<MTLDevice>)device
           integerScaleFactorX:(NSUInteger)x
           integerScaleFactorY:(NSUInteger)y
                  alignCorners:(BOOL)alignsCorners {
    return init_upsampling(self, device, (mpsnn_upsampling){x, y, alignsCorners != NO});
}

@end

@implementation MPSNNResizeBilinear

GENERATED_MPSNNResizeBilinear;
LINKS(LINK_SIZE, LINK(_alignCorners, parameters.resize.align_corners));

- (instancetype)initWithDevice:(id<MTLDevice>)device
                   resizeWidth:(NSUInteger)width
                  resizeHeight:(NSUInteger)height
                  alignCorners:(BOOL)alignsCorners {
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.resize = resize(width, height, alignsCorners);
    }];
}

@end

@implementation MPSNNCropAndResizeBilinear

GENERATED_MPSNNCropAndResizeBilinear;
LINKS(LINK_SIZE);

- (instancetype)initWithDevice:(id<MTLDevice>)device
                   resizeWidth:(NSUInteger)width
                  resizeHeight:(NSUInteger)height
               numberOfRegions:(NSUInteger)count
                       regions:(const MPSRegion *)regions {
    REQUIRE(count > 0 && regions, "a crop has no regions");
    NSMutableData *boxes = [NSMutableData data];
    for (const MPSRegion *region = regions; region < regions + count; region++) {
        float box[] = {region->origin.x, region->origin.y, region->size.width, region->size.height};
        [boxes appendBytes:box length:sizeof box];
    }
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.resize = resize(width, height, NO);
        op->arrays[0] = [self keepFloats:boxes.bytes count:4 * count];
        [_arrays addObject:[NSData dataWithBytes:regions length:count * sizeof *regions]];
        _regions = _arrays.lastObject.bytes;
        _numberOfRegions = count;
    }];
}

@end

KERNEL_CLASS(MPSNNGridSample, LINKS(LINK(_useGridValueAsInputCoordinate, parameters.flags)));
