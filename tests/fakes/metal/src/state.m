/* MPSState, the base class of all states. */
#import "mps_internal.h"

@implementation MPSState

GENERATED_MPSState;
TEMPORARY_METHODS;

- (instancetype)initWithDevice:(id<MTLDevice>)device
                    bufferSize:(size_t)size
                       counter:(StandInReadCounter *)counter {
    StandInBuffer *buffer = [StandInBuffer bufferOn:device length:size mode:MTLStorageModeManaged
                                            counter:counter];
    if (!buffer) {
        [self release];
        return nil;
    }
    return [self initWithStandInResources:@[ buffer ] counter:counter];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device bufferSize:(size_t)size {
    return [self initWithDevice:device bufferSize:size counter:nil];
}

+ (instancetype)temporaryStateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer bufferSize:(size_t)size {
    StandInReadCounter *counter = [StandInReadCounter counterOn:standin_commands(commandBuffer)];
    return [[[self alloc] initWithDevice:commandBuffer.device bufferSize:size counter:counter] autorelease];
}

+ (instancetype)temporaryStateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer {
    StandInReadCounter *counter = [StandInReadCounter counterOn:standin_commands(commandBuffer)];
    return [[[self alloc] initWithStandInResources:nil counter:counter] autorelease];
}

- (BOOL)isTemporary {
    return _readCounter != nil;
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
    REQUIRE(!_readCounter, "a temporary state was synchronized");
    StandInCommandBuffer *commands = standin_commands(commandBuffer);
    for (StandInResource *resource in _resources)
        [resource synchronizeOn:commands];
}

@end

@implementation MPSState (StandIn)

- (instancetype)initWithStandInResources:(NSArray<StandInResource *> *)resources
                                 counter:(StandInReadCounter *)counter {
    self = [super init];
    _resources = [resources retain];
    _readCounter = [counter retain];
    return self;
}

- (void)useOn:(StandInCommandBuffer *)commands {
    [_readCounter checkUseOn:commands];
    for (StandInResource *resource in _resources)
        [resource useOn:commands];
}

@end
