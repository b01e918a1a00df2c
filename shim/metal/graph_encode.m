// Encodes a graph, and sorts what it returns into the core's order.
#import "graph.h"

// What one encode of Apple's graph is given and returns, apart from the core's objects.
typedef struct {
    NSMutableArray<MPSImageBatch *> *masks, *images;
    NSMutableArray<MPSStateBatch *> *maskStates, *states;
} PMNBatches;

// The batches in the order of Apple's handles. The core has the first `count`, and `more` the rest.
static NSArray *batchesFor(NSArray *handles, void *const *objects, NSUInteger batchSize, NSUInteger count,
                           NSArray *more) {
    NSMutableArray *batches = [NSMutableArray array];
    for (PMNPlace *handle in handles)
        [batches addObject:handle->place < count
                               ? [NSArray arrayWithObjects:(const id *)objects + handle->place * batchSize
                                                     count:batchSize]
                               : [more objectAtIndex:handle->place - count]];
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

static void drawMasks(PMNGraph *made, id<MTLCommandBuffer> commands, PMNBatches batches) {
    for (PMNMasks *masks in made->masks) {
        NSMutableArray *images = [NSMutableArray array], *states = [NSMutableArray array];
        [batches.masks addObject:images];
        [batches.maskStates addObject:states];
        [masks draw:made->run->encoding on:commands images:images states:states];
    }
}

static void encodeGraph(PMNGraph *made, id<MTLCommandBuffer> commands, PMNBatches batches) {
    const mpsnn_graph_encoding *e = made->run->encoding;
    NSMutableArray *images = batches.images, *states = batches.states;
    MPSNNGraph *graph = made->graph;
    graph.format = (MPSImageFeatureChannelFormat)e->format;
    graph.destinationImageAllocator =
        [made->imports resultAllocator:e->result_has_allocator && made->resultPlace != NSNotFound
                                           ? [PMNAllocator place:made->resultPlace of:made->run]
                                           : PMNDefaultAllocator(e->result_is_temporary)];
    graph.outputStateIsTemporary = e->states_are_temporary;
    graph.options = made->ownOptions | (MPSKernelOptions)e->options;
    NSArray *sources =
        batchesFor(graph.sourceImageHandles, e->sources, e->batch_size, made->sourceCount, batches.masks);
    NSArray *labels =
        batchesFor(graph.sourceStateHandles, e->states, e->batch_size, NSNotFound, [NSArray array]);
    MPSImageBatch *result = [graph encodeBatchToCommandBuffer:commands sourceImages:(NSArray *_Nonnull)sources
                                                 sourceStates:labels
                                           intermediateImages:images
                                            destinationStates:made->stateCount > 0 ? states : nil];
    NSMutableArray *outputs = sorted(images, graph.intermediateImageHandles, made->outputCount);
    if (result)
        [images addObject:result];
    if (result && made->resultPlace != NSNotFound)
        [outputs replaceObjectAtIndex:made->resultPlace withObject:result];
    if (made->run->failure[0])
        PMNFail(MPSNN_ERROR_BACKEND, "%s", made->run->failure);
    [made->imports didEncode];
    if (made->run->isRehearsal)
        return;
    NSMutableArray *exportedStates =
        sorted(states, made->stateCount > 0 ? graph.resultStateHandles : nil, made->stateCount);
    for (NSUInteger i = 0; i < made->masks.count; i++) {
        const NSUInteger place = [made->masks objectAtIndex:i]->statePlace;
        if (place != NSNotFound)
            [exportedStates replaceObjectAtIndex:place withObject:[batches.maskStates objectAtIndex:i]];
    }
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

static void encodeOnce(PMNGraph *made, id<MTLCommandBuffer> commands, const mpsnn_graph_encoding *encoding,
                       bool isRehearsal) {
    const PMNBatches batches = {
        [NSMutableArray array], [NSMutableArray array], [NSMutableArray array], [NSMutableArray array]};
    [made->run begin:encoding];
    made->run->isRehearsal = isRehearsal;
    @try {
        drawMasks(made, commands, batches);
        encodeGraph(made, commands, batches);
    } @finally {
        [made->imports keepKernels];
        settleCounts(made, [batches.images arrayByAddingObjectsFromArray:batches.masks],
                     [batches.states arrayByAddingObjectsFromArray:batches.maskStates]);
        [made->run end];
    }
}

// Only an encode shows the kernels, and nothing says that a callback may encode. So imports that come with a
// graph's first encode follow a rehearsal, by which Apple has also read whatever it loads late.
mpsnn_status PMNGraphEncode(void *handle, void *commands, const mpsnn_graph_encoding *encoding) {
    return PMNGuard(^{
        PMNGraph *made = handle;
        if (encoding->import_count > 0 && ![made->imports knowsKernels])
            encodeOnce(made, commands, encoding, true);
        for (size_t i = 0; i < encoding->import_count; i++)
            [made->imports encode:&encoding->imports[i] to:commands];
        encodeOnce(made, commands, encoding, false);
    });
}
