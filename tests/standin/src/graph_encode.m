/* One encode of a graph. */
#import "loss.h"
#import "plan.h"
#import "worker.h"

#include <math.h>
#include <unistd.h>

@interface StandInEncoding : StandInObject {
@public
    MPSNNGraph *_graph;
    StandInPlan *_plan;
    id<MTLCommandBuffer> _commandBuffer; /* as the client gave it */
    StandInCommandBuffer *_commands;
    NSMutableDictionary<NSNumber *, MPSImageBatch *> *_batches; /* of the sources and outputs, by image */
    NSMutableArray<StandInTask *> *_laterSteps;
    NSUInteger _batchSize;
    mpsnn_image_shape *_shapes;
}
@end

static void update(void *context, uint32_t index, const mpsnn_layer_buffers *gradient,
                   const mpsnn_layer_buffers *source, mpsnn_layer_buffers *result) {
    StandInEncoding *encoding = context;
    const mpsnn_op *op = [encoding->_plan op:index];
    @autoreleasepool {
        standin_update([encoding->_plan->_dataSources objectAtIndex:op->layer],
                       [encoding->_graph->_layers objectAtIndex:op->layer],
                       encoding -> _shapes[op->result].size, encoding->_commandBuffer, gradient, source,
                       result);
    }
}

static void pool_over_zeros(BOOL isL2, mpsnn_geometry geometry, MPSImage *source, MPSImage *result) {
    const mpsnn_window window = geometry.window;
    const mpsnn_size from = source.extent, to = result.extent;
    const void *values = [source->_texture gpuImage:0].bytes;
    NSMutableData *data = [result->_texture gpuImage:0];
    for (uint64_t i = 0; i < standin_volume(to); i++) {
        const uint64_t pixel = i / to.channels;
        float pooled = isL2 ? 0 : -INFINITY;
        for (uint64_t tap = 0; tap < window.kernel_width * window.kernel_height; tap++) {
            /* Unsigned, so a position before the edge wraps round to one far beyond it. */
            uint64_t x = pixel % to.width * window.stride_x + tap % window.kernel_width * window.dilation_x -
                         geometry.before_x;
            uint64_t y = pixel / to.width * window.stride_y + tap / window.kernel_width * window.dilation_y -
                         geometry.before_y;
            uint64_t index = (y * from.width + x) * from.channels + i % to.channels;
            float value = x < from.width && y < from.height
                              ? standin_element(values, source.featureChannelFormat, index)
                              : 0;
            pooled = isL2 ? hypotf(pooled, value) : fmaxf(pooled, value);
        }
        ((float *)data.mutableBytes)[i] = pooled;
    }
    [result->_texture setGPUImage:0 to:data];
}

@implementation StandInEncoding

- (MPSImageBatch *)batchOf:(uint32_t)image {
    return [_batches objectForKey:@(image)];
}

- (void **)takeSources:(NSArray<MPSImageBatch *> *)sources {
    REQUIRE(sources.count == _plan->_sourceImages.count, "a graph with %u source images was given %lu",
            _plan->_sourceImages.count, sources.count);
    _batchSize = sources.firstObject.count;
    REQUIRE(_batchSize > 0, "a graph was given an empty batch");
    void **pointers = SCRATCH(void *, sources.count *_batchSize), **next = pointers;
    for (uint32_t i = 0; i < sources.count; i++) {
        MPSImageBatch *batch = [sources objectAtIndex:i];
        REQUIRE(batch.count == _batchSize, "a graph's source batches differ in length");
        mpsnn_image_shape shape = {batch.firstObject.extent, batch.firstObject.featureChannelFormat};
        for (MPSImage *image in batch) {
            REQUIRE(standin_same_size(image.extent, shape.size) && image.featureChannelFormat == shape.format,
                    "the images of a batch differ in size or format");
            REQUIRE(image.numberOfImages == 1, "a graph over an MPSImage of several images is not modelled");
            [image readOn:_commands];
            *next++ = image->_texture->_gpu->_pointer;
        }
        _shapes[_plan->_sourceImages.at[i]] = shape;
        [_batches setObject:batch forKey:@(_plan->_sourceImages.at[i])];
    }
    return pointers;
}

- (void **)takeStates:(NSArray<MPSStateBatch *> *)states {
    REQUIRE(states.count == _plan->_states.count, "a graph with %lu source states was given %lu",
            _plan->_states.count, states.count);
    void **pointers = SCRATCH(void *, states.count *_batchSize);
    for (MPSNNFilterNode *filter in _plan->_filters) {
        const mpsnn_op *op = &filter->_op;
        if (op->labels == MPSNN_NO_INDEX)
            continue;
        MPSStateBatch *batch = [states objectAtIndex:op->labels];
        REQUIRE(batch.count >= _batchSize, "a batch of states is shorter than the batch of images");
        for (NSUInteger i = 0; i < _batchSize; i++) {
            MPSCNNLossLabels *labels = (MPSCNNLossLabels *)[batch objectAtIndex:i];
            REQUIRE([labels isKindOfClass:[MPSCNNLossLabels class]], "a loss node wants labels, not a %s",
                    object_getClassName(labels));
            pointers[op->labels * _batchSize + i] = [labels engineStateFor:op->parameters.loss
                                                                sourceSize:_shapes[op->result].size
                                                                 batchSize:_batchSize
                                                                        on:_commands
                                                                afterwards:_laterSteps];
            [self maybeSpoil:labels.lossImage];
        }
    }
    return pointers;
}

- (void)maybeSpoil:(MPSImage *)image {
    if (!standin_switch("graph-wrong"))
        return;
    StandInTexture *texture = image->_texture;
    [_laterSteps
        addObject:[StandInTask taskWithBlock:^{
            NSMutableData *data = [texture gpuImage:0];
            memset(data.mutableBytes, 0x4B, data.length); /* finite in every format, and seldom right */
            [texture setGPUImage:0 to:data];
        }]];
}

- (BOOL)isResult:(uint32_t)image {
    return _plan->_isFirstResultNeeded && image == _plan->_results.at[0];
}

- (void)adoptOutput:(uint32_t)index from:(void *const *)pointers {
    id<MPSImageAllocator> allocator = [self isResult:index]
                                          ? _graph.destinationImageAllocator
                                          : [_plan->_images objectAtIndex:index].imageAllocator;
    BOOL isTemporary = allocator == [MPSTemporaryImage defaultAllocator];
    REQUIRE(isTemporary || allocator == [MPSImage defaultAllocator],
            "only the two default allocators are modelled");
    mpsnn_image_descriptor layout = standin_plain_layout(_shapes[index].size, _shapes[index].format);
    NSMutableArray *batch = [NSMutableArray array];
    for (NSUInteger i = 0; i < _batchSize; i++) {
        StandInLease *lease = isTemporary ? [StandInLease leaseOn:_commands] : nil;
        MPSImage *image = [MPSImage imageWithTexture:[StandInTexture textureOn:_graph.device layout:layout
                                                                         lease:lease
                                                                      adopting:pointers[i]]];
        [image->_texture useOn:_commands];
        [image->_texture markWritten];
        [self maybeSpoil:image];
        [batch addObject:image];
    }
    [_batches setObject:batch forKey:@(index)];
}

/* The engine knows one answer to graph question 4, so for the other its result is written over. */
- (void)poolAgainWithGeometries:(const mpsnn_geometry *)geometries {
    for (uint32_t i = 0; i < _plan->_filters.count; i++) {
        const mpsnn_op *op = [_plan op:i];
        BOOL isL2 = op->kind == MPSNN_POOLING_L2_NORM;
        if (op->family != MPSNN_FAMILY_POOLING || !(isL2 || op->kind == MPSNN_POOLING_DILATED_MAX))
            continue;
        MPSImageBatch *sources = [self batchOf:op->sources[0]], *results = [self batchOf:op->result];
        REQUIRE(_plan->_filters.count == 1 &&
                    results.firstObject.featureChannelFormat == MPSImageFeatureChannelFormatFloat32,
                "graph-4 is not modelled beyond a graph of one node with a Float32 result");
        mpsnn_geometry geometry = geometries[i];
        [_laterSteps addObject:[StandInTask taskWithBlock:^{
                         for (NSUInteger image = 0; image < sources.count; image++)
                             pool_over_zeros(isL2, geometry, [sources objectAtIndex:image],
                                             [results objectAtIndex:image]);
                     }]];
    }
}

- (void)runEngineWithSources:(NSArray<MPSImageBatch *> *)sources states:(NSArray<MPSStateBatch *> *)states {
    MPSImageFeatureChannelFormat format = _graph.format ? _graph.format : MPSImageFeatureChannelFormatFloat16;
    standin_element_size(format);
    mpsnn_geometry *geometries = SCRATCH(mpsnn_geometry, _plan->_filters.count);
    _shapes = SCRATCH(mpsnn_image_shape, _plan->_images.count);
    void **sourcePointers = [self takeSources:sources];
    standin_shapes(_plan, _graph->_layers, format, _shapes, geometries);
    mpsnn_graph_encoding encoding = {.batch_size = _batchSize,
                                     .format = format,
                                     .options = _graph.options,
                                     .shapes = _shapes,
                                     .geometries = geometries,
                                     .sources = sourcePointers,
                                     .states = [self takeStates:states],
                                     .outputs = SCRATCH(void *, _plan->_outputs.count *_batchSize),
                                     .update = update,
                                     .context = self};
    void *engineCommands = _commands.engineCommands;
    BOOL isNested = _commands->_isEncodingGraph;
    _commands->_isEncodingGraph = YES;
    standin_check(ENGINE->graph_encode(_graph->_engineKernel->_pointer, engineCommands, &encoding));
    _commands->_isEncodingGraph = isNested;
    for (uint32_t i = 0; i < _plan->_outputs.count; i++)
        [self adoptOutput:_plan->_outputs.at[i] from:encoding.outputs + i * _batchSize];
    if (standin_switch("graph-4"))
        [self poolAgainWithGeometries:geometries];
    for (StandInTask *step in _laterSteps)
        [_commands addStep:step->_run];
}

- (void)synchronizeWithStates:(NSArray<MPSStateBatch *> *)states {
    for (NSNumber *image in _batches)
        if ([_plan->_images objectAtIndex:image.unsignedIntValue].synchronizeResource)
            MPSImageBatchSynchronize([_batches objectForKey:image], _commands);
    for (NSUInteger i = 0; i < states.count; i++)
        if ([_plan->_states objectAtIndex:i].synchronizeResource)
            MPSStateBatchSynchronize([states objectAtIndex:i], _commands);
}

/* A temporary gets one count for each place where it is returned, and loses one for being a source. An output
 * that the client does not take is dropped. */
- (void)settleCountsWithSources:(NSArray<MPSImageBatch *> *)sources
                  intermediates:(NSMutableArray<MPSImageBatch *> *)intermediates {
    for (uint32_t i = 0; intermediates && i < _plan->_intermediates.count; i++) {
        [intermediates addObject:[self batchOf:_plan->_intermediates.at[i]]];
        MPSImageBatchIncrementReadCount(intermediates.lastObject, +1);
    }
    for (uint32_t i = 0; i < _plan->_outputs.count; i++)
        if (![self isResult:_plan->_outputs.at[i]])
            MPSImageBatchIncrementReadCount([self batchOf:_plan->_outputs.at[i]], -1);
    for (MPSImageBatch *batch in sources)
        for (MPSImage *image in standin_distinct(batch))
            [image->_lease countRead];
}

@end

static void misbehave(MPSNNGraph *graph, StandInCommandBuffer *commands) {
    REQUIRE(!standin_switch("graph-aborts"), "the graph was told to abort");
    if (standin_switch("graph-hangs"))
        [commands addStep:^{
            while (standin_switch("graph-hangs"))
                usleep(10000);
        }];
    if (!graph->_hasEncoded)
        for (id<MPSCNNConvolutionDataSource> source in graph->_plan->_dataSources)
            standin_maybe_touch(source);
    graph->_hasEncoded = YES;
}

MPSImageBatch *standin_encode_graph(MPSNNGraph *graph, id<MTLCommandBuffer> commandBuffer,
                                    NSArray<MPSImageBatch *> *sources, NSArray<MPSStateBatch *> *states,
                                    NSMutableArray<MPSImageBatch *> *intermediates) {
    StandInEncoding *encoding = NEW(StandInEncoding);
    StandInPlan *plan = graph->_plan;
    encoding->_commands = [[graph beginEncoding:commandBuffer] retain];
    encoding->_commandBuffer = [commandBuffer retain];
    encoding->_graph = [graph retain];
    encoding->_plan = [plan retain];
    encoding->_batches = [NSMutableDictionary new];
    encoding->_laterSteps = [NSMutableArray new];
    misbehave(graph, encoding->_commands);
    [encoding runEngineWithSources:sources states:states];
    [encoding synchronizeWithStates:states];
    [encoding settleCountsWithSources:sources intermediates:intermediates];
    if (standin_switch("graph-continues") && [commandBuffer isKindOfClass:[MPSCommandBuffer class]])
        [(MPSCommandBuffer *)commandBuffer commitAndContinue];
    return plan->_isFirstResultNeeded ? [encoding batchOf:plan->_results.at[0]] : nil;
}
