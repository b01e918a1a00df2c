// Encodes a graph, and sorts what it returns into the core's order.
#import "graph.h"

// The core's batches in the order of Apple's handles.
static NSArray *batchesFor(NSArray *handles, void *const *objects, NSUInteger batchSize) {
    NSMutableArray *batches = [NSMutableArray array];
    for (PMNPlace *handle in handles)
        [batches addObject:[NSArray arrayWithObjects:(const id *)objects + handle->place * batchSize
                                               count:batchSize]];
    return batches.count > 0 ? batches : nil;
}

// Apple's batches in the core's order. Those that it left out are empty.
static NSMutableArray<NSArray *> *sorted(NSArray *batches, NSArray *handles, NSUInteger count) {
    NSMutableArray<NSArray *> *list = [NSMutableArray array];
    while (list.count < count)
        [list addObject:[NSArray array]];
    for (NSUInteger i = 0; i < handles.count && i < batches.count; i++) {
        const NSUInteger place = ((PMNPlace *)[handles objectAtIndex:i])->place;
        if (place != NSNotFound)
            [list replaceObjectAtIndex:place withObject:[batches objectAtIndex:i]];
    }
    return list;
}

static void requireWhole(PMNGraph *made, NSArray<NSArray *> *batches, const char *what) {
    const unsigned long due = made->run->encoding->batch_size;
    for (NSArray *batch in batches)
        if (batch.count != due)
            PMNFail(MPSNN_ERROR_BACKEND, "MPSNNGraph on '%s' returned %lu %s where %lu were due",
                    made->graph.device.name.UTF8String, (unsigned long)batch.count, what, due);
}

// The images that the core gave for an output, or nil if Apple allocates them.
static MPSImageBatch *givenImages(PMNGraph *made, NSUInteger place) {
    const mpsnn_graph_encoding *e = made->run->encoding;
    if (place == made->resultPlace ? !e->result_has_allocator : ![made->allocated containsIndex:place])
        return nil;
    return [NSArray arrayWithObjects:(const id *)e->outputs + place * e->batch_size count:e->batch_size];
}

static void handOverImages(PMNGraph *made, NSArray<MPSImageBatch *> *outputs) {
    const mpsnn_graph_encoding *e = made->run->encoding;
    for (NSUInteger place = 0; place < outputs.count; place++) {
        MPSImageBatch *given = givenImages(made, place);
        if (given && ![given isEqualToArray:[outputs objectAtIndex:place]])
            PMNFail(MPSNN_ERROR_BACKEND, "MPSNNGraph on '%s' did not write to the images of an allocator",
                    made->graph.device.name.UTF8String);
    }
    for (NSUInteger place = 0; place < outputs.count; place++) {
        void **next = e->outputs + place * e->batch_size;
        for (MPSImage *image in givenImages(made, place) ? nil : [outputs objectAtIndex:place])
            *next++ = PMNHandOver(PMNPinned(image));
    }
}

static void handOverStates(PMNGraph *made, NSArray<MPSStateBatch *> *batches) {
    const mpsnn_graph_encoding *e = made->run->encoding;
    for (NSUInteger place = 0; place < batches.count; place++) {
        const NSUInteger count = [made->sharedStates containsIndex:place] ? 1 : e->batch_size;
        for (NSUInteger i = 0; i < count; i++) {
            MPSState *state = [[batches objectAtIndex:place] objectAtIndex:i];
            e->output_states[place * e->batch_size + i] = PMNHandOver(PMNPinnedState(state));
        }
    }
}

// Whatever Apple returns is added to `images` and `states`.
static void encodeGraph(PMNGraph *made, id<MTLCommandBuffer> commands,
                        NSMutableArray<MPSImageBatch *> *images, NSMutableArray<MPSStateBatch *> *states) {
    const mpsnn_graph_encoding *e = made->run->encoding;
    MPSNNGraph *graph = made->graph;
    graph.format = (MPSImageFeatureChannelFormat)e->format;
    graph.destinationImageAllocator = e->result_has_allocator && made->resultPlace != NSNotFound
                                          ? [PMNAllocator place:made->resultPlace of:made->run]
                                          : PMNDefaultAllocator(e->result_is_temporary);
    graph.outputStateIsTemporary = e->states_are_temporary;
    graph.options = made->ownOptions | (MPSKernelOptions)e->options;
    MPSImageBatch *result =
        [graph encodeBatchToCommandBuffer:commands
                             sourceImages:(NSArray *_Nonnull)batchesFor(graph.sourceImageHandles, e->sources,
                                                                        e->batch_size)
                             sourceStates:batchesFor(graph.sourceStateHandles, e->states, e->batch_size)
                       intermediateImages:images
                        destinationStates:made->stateCount > 0 ? states : nil];
    NSMutableArray *outputs = sorted(images, graph.intermediateImageHandles, made->outputCount);
    if (result)
        [images addObject:result];
    if (result && made->resultPlace != NSNotFound)
        [outputs replaceObjectAtIndex:made->resultPlace withObject:result];
    if (made->run->failure[0])
        PMNFail(MPSNN_ERROR_BACKEND, "%s", made->run->failure);
    NSArray *exportedStates =
        sorted(states, made->stateCount > 0 ? graph.resultStateHandles : nil, made->stateCount);
    requireWhole(made, outputs, "images");
    requireWhole(made, exportedStates, "states");
    handOverImages(made, outputs);
    handOverStates(made, exportedStates);
}

// A temporary that the core never gets must not be released with reads left, and one of its own must outlast
// whatever count the graph gave it.
static void settleCounts(PMNGraph *made, NSArray<MPSImageBatch *> *images, NSArray<MPSStateBatch *> *states) {
    for (NSUInteger place = 0; place < made->outputCount; place++)
        for (MPSImage *image in givenImages(made, place))
            PMNPinned(image);
    for (MPSImageBatch *batch in images)
        for (MPSImage *image in batch)
            PMNDropUnlessPinned(image);
    for (MPSStateBatch *batch in states)
        for (MPSState *state in batch)
            if (state.isTemporary && state.readCount > 0 && state.readCount != PMNPinnedCount)
                state.readCount = 0;
}

mpsnn_status PMNGraphEncode(void *handle, void *commands, const mpsnn_graph_encoding *encoding) {
    return PMNGuard(^{
        PMNGraph *made = handle;
        NSMutableArray *images = [NSMutableArray array], *states = [NSMutableArray array];
        [made->run begin:encoding];
        @try {
            encodeGraph(made, commands, images, states);
        } @finally {
            settleCounts(made, images, states);
            [made->run end];
        }
    });
}
