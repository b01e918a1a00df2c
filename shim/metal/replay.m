#import "replay.h"
#import "parameters.h"

@implementation PMNRun

- (void)begin:(const mpsnn_graph_encoding *)given {
    encoding = given;
    number++;
    failure[0] = '\0';
    _held = [self keep:[NSMutableArray array] as:@"held"];
}

- (id)hold:(id)object {
    [_held addObject:object];
    return object;
}

- (void)end {
    encoding = NULL;
    _held = [self keep:nil as:@"held"];
}

@end

@implementation PMNPlace

+ (instancetype)place:(NSUInteger)index of:(PMNRun *)owner {
    PMNPlace *made = PMNPooled([self new]);
    made->run = [made keep:owner as:@"run"];
    made->place = index;
    return made;
}

// Apple does not say which image a call is for, so they are taken in order (shim/callbacks-in-batch-order).
- (NSUInteger)nextImage {
    if (_runNumber != run->number)
        _calls = 0;
    _runNumber = run->number;
    return _calls++ % run->encoding->batch_size;
}

- (NSString *)label {
    return nil;
}

+ (BOOL)supportsSecureCoding {
    return YES;
}

- (void)encodeWithCoder:(NSCoder *)coder {
    [coder encodeInteger:(NSInteger)place forKey:@"place"];
}

- (instancetype)initWithCoder:(NSCoder *)coder {
    if ((self = [super init]))
        place = (NSUInteger)[coder decodeIntegerForKey:@"place"];
    return self;
}

@end

// Apple's offset is that of the window's centre.
static NSInteger centreOf(uint64_t kernel, uint64_t dilation, int64_t before) {
    return (NSInteger)(((kernel - 1) * dilation + 1) / 2) - before;
}

static NSInteger floorRemainder(NSInteger value, uint64_t divisor) {
    const NSInteger d = (NSInteger)divisor;
    return (value % d + d) % d;
}

static void placeWindow(MPSCNNKernel *kernel, const mpsnn_geometry *g, bool isTransposed) {
    const mpsnn_window *w = &g->window;
    MPSOffset offset = {centreOf(w->kernel_width, w->dilation_x, g->before_x),
                        centreOf(w->kernel_height, w->dilation_y, g->before_y), 0};
    if (isTransposed) { // whole source pixels go to the offset, and the rest to the kernel's
        const NSInteger x = floorRemainder(offset.x, w->stride_x), y = floorRemainder(offset.y, w->stride_y);
        ((MPSCNNConvolutionTranspose *)kernel).kernelOffsetX = x;
        ((MPSCNNConvolutionTranspose *)kernel).kernelOffsetY = y;
        offset.x = (offset.x - x) / (NSInteger)w->stride_x;
        offset.y = (offset.y - y) / (NSInteger)w->stride_y;
    }
    kernel.offset = offset;
    kernel.edgeMode = (MPSImageEdgeMode)g->edge_mode;
}

// Apple zeroes the stride of an axis of size 1 and never restores it (graph question 14).
static void placeOperands(MPSCNNArithmetic *kernel, const mpsnn_size strides[2]) {
    PMNSetStrides(kernel, strides[0], strides[1]);
    kernel.primaryOffset = kernel.secondaryOffset = (MPSOffset){0, 0, 0};
}

static bool hasWindow(mpsnn_family family) {
    return family == MPSNN_FAMILY_CONVOLUTION || family == MPSNN_FAMILY_POOLING;
}

@implementation PMNPadding

+ (void)steer:(MPSNNFilterNode *)node op:(const mpsnn_op *)op place:(NSUInteger)index of:(PMNRun *)owner {
    PMNPadding *padding = [self place:index of:owner];
    padding->_family = op->family;
    padding->_kind = op->kind;
    padding->_result = op->result;
    // The node's default method never suggests an empty result, and it has no fusion bit to upset a gradient.
    id<MPSNNPadding> own = node.paddingPolicy;
    padding->_method = [own paddingMethod] | MPSNNPaddingMethodCustom;
    if (!hasWindow(op->family) && ([own paddingMethod] & MPSNNPaddingMethodCustom))
        padding->_own = [padding keep:own as:@"own"];
    node.paddingPolicy = padding;
}

- (NSString *)label {
    return @"pympsnn";
}

- (MPSNNPaddingMethod)paddingMethod {
    return _method;
}

- (MPSImageDescriptor *)destinationImageDescriptorForSourceImages:(NSArray<MPSImage *> *)sourceImages
                                                     sourceStates:(NSArray<MPSState *> *)sourceStates
                                                        forKernel:(MPSKernel *)kernel
                                              suggestedDescriptor:(MPSImageDescriptor *)descriptor {
    if (_own)
        descriptor = [_own destinationImageDescriptorForSourceImages:sourceImages sourceStates:sourceStates
                                                           forKernel:kernel
                                                 suggestedDescriptor:descriptor];
    if (!run->encoding)
        return descriptor;
    const mpsnn_geometry *geometry = &run->encoding->geometries[place];
    if (hasWindow(_family))
        placeWindow((MPSCNNKernel *)kernel, geometry,
                    _family == MPSNN_FAMILY_CONVOLUTION && _kind == MPSNN_CONVOLUTION_TRANSPOSE);
    else if (_family == MPSNN_FAMILY_ARITHMETIC)
        placeOperands((MPSCNNArithmetic *)kernel, geometry->strides);
    else if (_family == MPSNN_FAMILY_DROPOUT) // a product with a mask of its source's size
        placeOperands((MPSCNNArithmetic *)kernel, (mpsnn_size[]){{1, 1, 1}, {1, 1, 1}});
    const mpsnn_image_shape shape = run->encoding->shapes[_result];
    descriptor.width = shape.size.width;
    descriptor.height = shape.size.height;
    descriptor.featureChannels = shape.size.channels;
    descriptor.channelFormat = (MPSImageFeatureChannelFormat)shape.format;
    return descriptor;
}

@end

@implementation PMNFactor

- (float)scalarWeightForSourceImage:(MPSImage *)source destinationImage:(MPSImage *)destination {
    (void)source, (void)destination;
    return run->encoding ? run->encoding->inputs[place].factor : 1;
}

- (float)alphaForSourceImage:(MPSImage *)source destinationImage:(MPSImage *)destination {
    return [self scalarWeightForSourceImage:source destinationImage:destination];
}

@end

@implementation PMNTransforms

- (MPSScaleTransform)transformForSourceImage:(MPSImage *)image handle:(id<MPSHandle>)handle {
    (void)image, (void)handle;
    const mpsnn_transform t = run->encoding ? run->encoding->inputs[place].transforms[[self nextImage]]
                                            : (mpsnn_transform){1, 1, 0, 0};
    return (MPSScaleTransform){t.scale_x, t.scale_y, t.translate_x, t.translate_y};
}

@end

@implementation PMNAllocator

// An image of another shape gets new memory, so that no kernel writes outside ours. The encode then fails.
- (MPSImage *)imageForCommandBuffer:(id<MTLCommandBuffer>)commands
                    imageDescriptor:(MPSImageDescriptor *)descriptor
                             kernel:(MPSKernel *)kernel {
    MPSImage *image = run->encoding->outputs[place * run->encoding->batch_size + [self nextImage]];
    const bool fits = image.width == descriptor.width && image.height == descriptor.height &&
                      image.featureChannels == descriptor.featureChannels;
    return fits ? image
                : [[MPSImage defaultAllocator] imageForCommandBuffer:commands imageDescriptor:descriptor
                                                              kernel:kernel];
}

- (MPSImageBatch *)imageBatchForCommandBuffer:(id<MTLCommandBuffer>)commands
                              imageDescriptor:(MPSImageDescriptor *)descriptor
                                       kernel:(MPSKernel *)kernel
                                        count:(NSUInteger)count {
    return PMNImagesOneByOne(self, commands, descriptor, kernel, count);
}

@end

MPSImageBatch *PMNImagesOneByOne(id<MPSImageAllocator> allocator, id<MTLCommandBuffer> commands,
                                 MPSImageDescriptor *descriptor, MPSKernel *kernel, NSUInteger count) {
    NSMutableArray<MPSImage *> *images = [NSMutableArray arrayWithCapacity:count];
    while (images.count < count)
        [images addObject:[allocator imageForCommandBuffer:commands imageDescriptor:descriptor
                                                    kernel:kernel]];
    return images;
}
