// Builds an MPSNNGraph from the core's description, and encodes it.
#import "nodes.h"

// Apple orders a graph's inputs and exports as it likes, so each gets a handle with its place in the core's
// order.
@interface PMNHandle : NSObject <MPSHandle> {
@public
    NSUInteger place;
}
@end

@implementation PMNHandle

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

static PMNHandle *handleFor(NSUInteger place) {
    PMNHandle *handle = PMNPooled([PMNHandle new]);
    handle->place = place;
    return handle;
}

@interface PMNGraph : PMNKeeper {
@public
    MPSNNGraph *graph;
    NSArray<PMNWeights *> *layers;
    MPSKernelOptions ownOptions;         // what Apple's graph chose for itself
    NSUInteger outputCount, resultPlace; // the latter is NSNotFound if the result is not returned
}
@end

@implementation PMNGraph
- (void)setLabel:(NSString *)label {
    graph.label = label;
}
@end

static id<MPSImageAllocator> allocatorOf(bool isTemporary) {
    return isTemporary ? [MPSTemporaryImage defaultAllocator] : [MPSImage defaultAllocator];
}

// Returns the filter nodes, and fills in the node of each image.
static NSArray *makeNodes(id<MTLDevice> device, const mpsnn_graph_description *d,
                          NSArray<PMNWeights *> *layers, MPSNNImageNode **images) {
    for (uint32_t i = 0; i < d->source_count; i++)
        images[d->sources[i]] =
            PMNMade([MPSNNImageNode nodeWithHandle:handleFor(i)], "MPSNNImageNode", device);
    NSMutableArray<MPSNNFilterNode *> *filters = [NSMutableArray array];
    for (uint32_t index = 0; index < d->op_count; index++) {
        const mpsnn_op *op = &d->ops[index];
        NSMutableArray<MPSNNImageNode *> *sources = [NSMutableArray array];
        for (uint32_t i = 0; i < op->source_count; i++)
            [sources addObject:images[op->sources[i]]];
        const PMNNodeParts parts = {op, device, sources,
                                    op->forward == MPSNN_NO_INDEX ? nil : [filters objectAtIndex:op->forward],
                                    op -> layer == MPSNN_NO_INDEX ? nil : [layers objectAtIndex:op->layer]};
        MPSNNFilterNode *filter = PMNNode(&parts);
        [filters addObject:filter];
        if (op->updates && parts.weights)
            parts.weights->updatingOp = index;
        if (op->labels != MPSNN_NO_INDEX)
            ((MPSCNNLossNode *)filter).inputLabels.handle = handleFor(op->labels);
        // Set even when it is None, since a new node copies the format of its source.
        images[op->result] = filter.resultImage;
        images[op->result].format = (MPSImageFeatureChannelFormat)d->images[op->result].format;
    }
    return filters;
}

static MPSNNGraph *makeGraph(id<MTLDevice> device, const mpsnn_graph_description *d,
                             MPSNNImageNode **images) {
    if (d->result_count == 1)
        return [MPSNNGraph graphWithDevice:device resultImage:images[d->results[0]]
                       resultImageIsNeeded:d->results_needed[0]];
    NSMutableArray<MPSNNImageNode *> *results = [NSMutableArray array];
    BOOL *needed = [[NSMutableData dataWithLength:d->result_count * sizeof(BOOL)] mutableBytes];
    for (uint32_t i = 0; i < d->result_count; i++) {
        [results addObject:images[d->results[i]]];
        needed[i] = d->results_needed[i] != 0;
    }
    return [MPSNNGraph graphWithDevice:device resultImages:results resultsAreNeeded:needed];
}

static mpsnn_status graphCreate(void *device, const mpsnn_graph_description *d, void **out) {
    return PMNGuard(^{
        PMNGraph *made = PMNPooled([PMNGraph new]);
        NSMutableArray<PMNWeights *> *layers = [NSMutableArray array];
        for (uint32_t i = 0; i < d->layer_count; i++)
            [layers addObject:[PMNWeights weightsWithLayer:&d->layers[i] device:device]];
        made->layers = [made keep:layers as:@"layers"];
        MPSNNImageNode **images = [[NSMutableData dataWithLength:d->image_count * sizeof(id)] mutableBytes];
        // An image node does not keep its producer alive.
        [made keep:makeNodes(device, d, layers, images) as:@"filters"];

        made->outputCount = d->output_count;
        made->resultPlace = NSNotFound;
        // Apple may return an unneeded result all the same, and a gap among the handles raises.
        for (uint32_t i = 1; i < d->result_count; i++)
            images[d->results[i]].handle = handleFor(NSNotFound);
        for (uint32_t place = 0; place < d->output_count; place++) {
            const uint32_t index = d->outputs[place];
            if (index == d->results[0]) {
                made->resultPlace = place;
                continue;
            }
            images[index].handle = handleFor(place);
            images[index].exportFromGraph = YES;
            images[index].imageAllocator = allocatorOf(d->images[index].is_temporary);
        }
        made->graph = [made keep:PMNMade(makeGraph(device, d, images), "MPSNNGraph", device) as:@"graph"];
        made->ownOptions = made->graph.options;
        *out = PMNHandOver(made);
    });
}

static mpsnn_status graphReload(void *handle, const mpsnn_layer *layers) {
    return PMNGuard(^{
        PMNGraph *made = handle;
        for (NSUInteger i = 0; i < made->layers.count; i++)
            [[made->layers objectAtIndex:i] takeValuesOf:&layers[i]];
        [made->graph reloadFromDataSources];
    });
}

// The core's batches in the order of Apple's handles.
static NSArray *batchesFor(NSArray *handles, void *const *objects, NSUInteger batchSize) {
    NSMutableArray *batches = [NSMutableArray array];
    for (PMNHandle *handle in handles)
        [batches addObject:[NSArray arrayWithObjects:(const id *)objects + handle->place * batchSize
                                               count:batchSize]];
    return batches.count > 0 ? batches : nil;
}

// The graph's batches in the core's order.
static NSArray<MPSImageBatch *> *outputsOf(PMNGraph *made, MPSImageBatch *result,
                                           NSArray<MPSImageBatch *> *exports, NSUInteger batchSize) {
    NSMutableArray<MPSImageBatch *> *outputs = [NSMutableArray array];
    while (outputs.count < made->outputCount)
        [outputs addObject:outputs.count == made->resultPlace && result ? result : [NSArray array]];
    NSArray *handles = made->graph.intermediateImageHandles;
    for (NSUInteger i = 0; i < handles.count && i < exports.count; i++) {
        const NSUInteger place = ((PMNHandle *)[handles objectAtIndex:i])->place;
        if (place != NSNotFound)
            [outputs replaceObjectAtIndex:place withObject:[exports objectAtIndex:i]];
    }
    for (MPSImageBatch *batch in outputs)
        if (batch.count != batchSize)
            PMNFail(MPSNN_ERROR_BACKEND, "MPSNNGraph on '%s' returned %lu images where %lu were due",
                    made->graph.device.name.UTF8String, (unsigned long)batch.count, (unsigned long)batchSize);
    return outputs;
}

// Adds every batch that Apple returns to `returned`.
static void encodeGraph(PMNGraph *made, id<MTLCommandBuffer> commands, const mpsnn_graph_encoding *encoding,
                        NSMutableArray<MPSImageBatch *> *returned) {
    MPSNNGraph *graph = made->graph;
    const NSUInteger batchSize = encoding->batch_size;
    graph.format = (MPSImageFeatureChannelFormat)encoding->format;
    graph.destinationImageAllocator = allocatorOf(encoding->result_is_temporary);
    graph.options = made->ownOptions | (MPSKernelOptions)encoding->options;
    NSMutableArray<MPSImageBatch *> *exports = [NSMutableArray array];
    MPSImageBatch *result =
        [graph encodeBatchToCommandBuffer:commands
                             sourceImages:(NSArray *_Nonnull)batchesFor(graph.sourceImageHandles,
                                                                        encoding->sources, batchSize)
                             sourceStates:batchesFor(graph.sourceStateHandles, encoding->states, batchSize)
                       intermediateImages:exports
                        destinationStates:nil];
    [returned addObjectsFromArray:exports];
    if (result)
        [returned addObject:result];
    for (PMNWeights *layer in made->layers)
        if (layer->updateFailed)
            PMNFail(MPSNN_ERROR_BACKEND,
                    "the device '%s' could not make an MPSCNNConvolutionWeightsAndBiasesState for an update",
                    graph.device.name.UTF8String);
    void **next = encoding->outputs;
    for (MPSImageBatch *batch in outputsOf(made, result, exports, batchSize))
        for (MPSImage *image in batch)
            *next++ = PMNHandOver(PMNPinned(image));
}

static mpsnn_status graphEncode(void *handle, void *commands, const mpsnn_graph_encoding *encoding) {
    return PMNGuard(^{
        PMNGraph *made = handle;
        for (PMNWeights *layer in made->layers)
            layer->encoding = encoding;
        NSMutableArray<MPSImageBatch *> *returned = [NSMutableArray array];
        @try {
            encodeGraph(made, commands, encoding, returned);
        } @finally {
            for (MPSImageBatch *batch in returned)
                for (MPSImage *image in batch)
                    PMNDropUnlessPinned(image);
            for (PMNWeights *layer in made->layers)
                [layer endEncoding];
        }
    });
}

void PMNAddGraphs(mpsnn_backend_table *table) {
    table->graph_create = graphCreate;
    table->graph_reload = graphReload;
    table->graph_encode = graphEncode;
}
