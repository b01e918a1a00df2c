#import "metal/resources.h"

@implementation MPSState

MECHANICAL_MPSState;
TEMPORARY_METHODS;

- (instancetype)initWithDevice:(id<MTLDevice>)device bufferSize:(size_t)size lease:(StandInLease *)lease {
    StandInBuffer *buffer = [StandInBuffer bufferOn:device length:size mode:MTLStorageModeManaged
                                              lease:lease];
    if (!buffer) {
        [self release];
        return nil;
    }
    return [self initWithStandInResources:@[ buffer ] lease:lease];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device bufferSize:(size_t)size {
    return [self initWithDevice:device bufferSize:size lease:nil];
}

+ (instancetype)temporaryStateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer bufferSize:(size_t)size {
    StandInLease *lease = [StandInLease leaseOn:standin_commands(commandBuffer)];
    return [[[self alloc] initWithDevice:commandBuffer.device bufferSize:size lease:lease] autorelease];
}

+ (instancetype)temporaryStateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer {
    StandInLease *lease = [StandInLease leaseOn:standin_commands(commandBuffer)];
    return [[[self alloc] initWithStandInResources:nil lease:lease] autorelease];
}

- (BOOL)isTemporary {
    return _lease != nil;
}

- (NSUInteger)resourceCount {
    return _resources.count;
}

- (NSUInteger)bufferSizeAtIndex:(NSUInteger)index {
    REQUIRE(index < _resources.count, "the state has no resource %lu", index);
    id resource = [_resources objectAtIndex:index];
    return [resource isKindOfClass:[StandInBuffer class]] ? standin_buffer(resource).length : 0;
}

- (NSUInteger)resourceSize {
    NSUInteger size = 0;
    for (StandInResource *resource in _resources)
        size += resource->_allocatedSize;
    return size;
}

- (void)synchronizeOnCommandBuffer:(id<MTLCommandBuffer>)commandBuffer {
    REQUIRE(!_lease, "a temporary state was synchronized");
    StandInCommandBuffer *commands = standin_commands(commandBuffer);
    for (StandInResource *resource in _resources)
        [resource synchronizeOn:commands];
}

@end

@implementation MPSState (StandIn)

- (instancetype)initWithStandInResources:(NSArray<StandInResource *> *)resources lease:(StandInLease *)lease {
    self = [super init];
    _resources = [resources retain];
    _lease = [lease retain];
    return self;
}

- (void)useOn:(StandInCommandBuffer *)commands {
    [_lease checkUseOn:commands];
    for (StandInResource *resource in _resources)
        [resource useOn:commands];
}

@end
