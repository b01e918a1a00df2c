// Builds an MPSNNGraph from the core's description.
#import "graph.h"
#import "fusion.h"
#import "nodes/nodes.h"
#import "scratch.h"

@implementation PMNGraph
- (void)setLabel:(NSString *)label {
    graph.label = label;
}
@end

static PMNPlace *handleFor(NSUInteger place) { return [PMNPlace place:place of:nil]; }

static void makeLayers(PMNGraph *made, id<MTLDevice> device, const mpsnn_graph_description *d,
                       const uint32_t *fused) {
    mpsnn_layer_weights *given = PMNZeros(d->layer_count, sizeof *given);
    for (uint32_t i = 0; i < d->layer_count; i++)
        given[i] = d->layers[i];
    for (uint32_t i = 0; i < d->op_count; i++)
        if (fused[i] != MPSNN_NO_INDEX)
            given[d->ops[fused[i]].layer].convolution.neuron = d->ops[i].parameters.neuron;
    NSMutableArray *layers = [NSMutableArray array];
    for (uint32_t i = 0; i < d->layer_count; i++)
        [layers addObject:PMNDataSource(&given[i], device)];
    made->layers = [made keep:layers as:@"layers"];
}

static id layerOf(PMNGraph *made, const mpsnn_graph_description *d, const mpsnn_op *op) {
    // A normalization's gradient node has no data source of its own.
    const uint32_t layer =
        op->is_gradient && op->family == MPSNN_FAMILY_NORMALIZATION ? d->ops[op->forward].layer : op->layer;
    return layer == MPSNN_NO_INDEX ? nil : [made->layers objectAtIndex:layer];
}

static void exportState(PMNGraph *made, MPSNNFilterNode *filter, const PMNNodeParts *parts) {
    MPSNNStateNode *state = PMNMade(filter.resultState, "MPSNNStateNode", parts->device);
    if (PMNSharesState(parts->op))
        [made->sharedStates addIndex:made->stateCount];
    state.handle = handleFor(made->stateCount++);
    state.exportFromGraph = YES;
}

static MPSNNImageNode *sourceAt(NSUInteger place, id<MTLDevice> device) {
    return PMNMade([MPSNNImageNode nodeWithHandle:handleFor(place)], "MPSNNImageNode", device);
}

// Returns the source that they are given as.
static MPSNNImageNode *addMasks(PMNGraph *made, id<MTLDevice> device, const mpsnn_op *op, uint32_t index) {
    PMNMasks *masks = [PMNMasks masksOf:op at:index];
    if (op->exports_state)
        masks->statePlace = made->stateCount++;
    [made->masks addObject:masks];
    return sourceAt(made->sourceCount + made->masks.count - 1, device);
}

// Returns the node of each operation, and fills in that of each image.
static NSArray<MPSNNFilterNode *> *makeNodes(PMNGraph *made, id<MTLDevice> device,
                                             const mpsnn_graph_description *d, const uint32_t *fused,
                                             MPSNNImageNode **images) {
    made->sourceCount = d->source_count;
    for (uint32_t i = 0; i < d->source_count; i++)
        images[d->sources[i]] = sourceAt(i, device);
    NSMutableArray *kept = [made keep:[NSMutableArray array] as:@"nodes"];
    NSMutableArray<MPSNNFilterNode *> *filters = [NSMutableArray array];
    for (uint32_t index = 0; index < d->op_count; index++) {
        const mpsnn_op *op = &d->ops[index];
        NSMutableArray<MPSNNImageNode *> *sources = [NSMutableArray array];
        for (uint32_t i = 0; i < op->source_count; i++)
            [sources addObject:images[op->sources[i]]];
        const bool hasMasks = op->family == MPSNN_FAMILY_DROPOUT && !op->is_gradient;
        if (hasMasks)
            [sources addObject:addMasks(made, device, op, index)];
        MPSNNFilterNode *forward = op->forward == MPSNN_NO_INDEX ? nil : [filters objectAtIndex:op->forward];
        const PMNNodeParts parts = {d,   op, index, device, made->run, sources, forward, layerOf(made, d, op),
                                    kept};
        MPSNNFilterNode *filter =
            fused[index] == MPSNN_NO_INDEX ? PMNNode(&parts) : [filters objectAtIndex:fused[index]];
        [filters addObject:filter];
        if (op->exports_state && !hasMasks)
            exportState(made, filter, &parts);
        // Set even when it is None, since a new node copies the format of its source.
        images[op->result] = filter.resultImage;
        images[op->result].format = (MPSImageFeatureChannelFormat)d->images[op->result].format;
    }
    return filters;
}

static void exportImages(PMNGraph *made, const mpsnn_graph_description *d, MPSNNImageNode **images) {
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
        images[index].imageAllocator = PMNDefaultAllocator(d->images[index].is_temporary);
        if (d->images[index].has_allocator) {
            images[index].imageAllocator = [PMNAllocator place:place of:made->run];
            [made->allocated addIndex:place];
        }
    }
}

// A dropout's gradient does not read its source image here, so one that is not the forward node's might leave
// the graph, with all that its producers export.
static bool hasUnreadSource(const mpsnn_graph_description *d, const mpsnn_op *op) {
    return op->family == MPSNN_FAMILY_DROPOUT && op->is_gradient &&
           op->sources[1] != d->ops[op->forward].sources[0];
}

static void noteResults(PMNGraph *made, const mpsnn_graph_description *d, MPSNNImageNode **images) {
    NSMutableArray<MPSNNImageNode *> *results = [NSMutableArray array];
    NSMutableData *needed = [NSMutableData data];
    for (uint32_t i = 0; i < d->result_count; i++) {
        [results addObject:images[d->results[i]]];
        [needed appendBytes:&(BOOL){d->results_needed[i] != 0} length:sizeof(BOOL)];
    }
    for (const mpsnn_op *op = d->ops; op < d->ops + d->op_count; op++) {
        MPSNNImageNode *image = hasUnreadSource(d, op) ? images[op->sources[1]] : nil;
        const bool isInput = image.handle && !image.exportFromGraph;
        if (!image || isInput || [results containsObject:image])
            continue;
        if (!image.handle)
            image.handle = handleFor(NSNotFound);
        [results addObject:image];
        [needed appendBytes:&(BOOL){image.exportFromGraph} length:sizeof(BOOL)];
    }
    made->results = [made keep:results as:@"results"];
    made->resultsNeeded = [made keep:needed as:@"needed"];
}

static void makeGraph(PMNGraph *made, id<MTLDevice> device) {
    BOOL *needed = (BOOL *)made->resultsNeeded.bytes;
    MPSNNGraph *graph = made->results.count == 1 ? [MPSNNGraph graphWithDevice:device
                                                                   resultImage:[made->results objectAtIndex:0]
                                                           resultImageIsNeeded:needed[0]]
                                                 : [MPSNNGraph graphWithDevice:device
                                                                  resultImages:made->results
                                                              resultsAreNeeded:needed];
    PMNMade(graph, "MPSNNGraph", device);
    if (made->graph.label)
        graph.label = made->graph.label;
    made->graph = [made keep:graph as:@"graph"];
    made->ownOptions = graph.options;
    [made->imports forgetKernels];
}

static mpsnn_status graphCreate(void *device, const mpsnn_graph_description *d, void **out) {
    return PMNGuard(^{
        PMNGraph *made = PMNPooled([PMNGraph new]);
        made->run = [made keep:PMNPooled([PMNRun new]) as:@"run"];
        made->allocated = [made keep:[NSMutableIndexSet indexSet] as:@"allocated"];
        made->sharedStates = [made keep:[NSMutableIndexSet indexSet] as:@"shared states"];
        made->masks = [made keep:[NSMutableArray array] as:@"masks"];
        const uint32_t *fused = PMNFusedNeurons(d);
        makeLayers(made, device, d, fused);
        MPSNNImageNode **images = PMNZeros(d->image_count, sizeof(id));
        NSArray<MPSNNFilterNode *> *nodes = makeNodes(made, device, d, fused, images);
        exportImages(made, d, images);
        noteResults(made, d, images);
        made->imports = [made keep:[PMNImports importsFor:d nodes:nodes layers:made->layers run:made->run]
                                as:@"imports"];
        makeGraph(made, device);
        *out = PMNHandOver(made);
    });
}

static mpsnn_status graphReload(void *handle, const mpsnn_layer_weights *layers) {
    return PMNGuard(^{
        PMNGraph *made = handle;
        bool hasNewBits = false;
        for (NSUInteger i = 0; i < made->layers.count; i++) {
            id layer = [made->layers objectAtIndex:i];
            hasNewBits = hasNewBits || (layers[i].bits && ![layer hasValuesOf:&layers[i]]);
            [layer takeValuesOf:&layers[i]];
        }
        // Apple's binary kernels have no way to reload.
        if (hasNewBits)
            makeGraph(made, made->graph.device);
        else
            [made->graph reloadFromDataSources];
    });
}

void PMNAddGraphs(mpsnn_backend_table *table) {
    table->graph_create = graphCreate;
    table->graph_reload = graphReload;
    table->graph_encode = PMNGraphEncode;
}
