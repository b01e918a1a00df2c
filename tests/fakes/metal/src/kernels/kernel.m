/* MPSKernel, the base class of all kernels and of MPSNNGraph. */
#import "mps_internal.h"

@implementation MPSKernel

GENERATED_MPSKernel;

- (instancetype)initWithDevice:(id<MTLDevice>)device {
    self = [super init];
    _device = [standin_device(device) retain];
    return self;
}

- (id)copyWithZone:(NSZone *)zone {
    return [self copyWithZone:zone device:nil];
}

- (instancetype)copyWithZone:(NSZone *)zone device:(id<MTLDevice>)device {
    REQUIRE(!_op.attributes.is_standalone, "a copy of a %s is not modelled", object_getClassName(self));
    MPSKernel *copy = [self newClone];
    if (device)
        ASSIGN(copy->_device, standin_device(device));
    return copy;
}

@end

@implementation MPSKernel (StandIn)

- (StandInCommandBuffer *)beginEncoding:(id<MTLCommandBuffer>)commandBuffer {
    REQUIRE(_engineKernel, "%s is abstract, belongs to a graph, or was made by an unavailable initializer",
            object_getClassName(self));
    StandInCommandBuffer *commands = standin_commands(commandBuffer);
    [commands checkDevice:_device];
    [commands keep:_engineKernel];
    return commands;
}

@end
