// Builds an MPSNNGraph from the core's description.
#import "graph.h"
#import "nodes.h"

@implementation PMNGraph
- (void)setLabel:(NSString *)label {
    graph.label = label;
}
@end

static PMNPlace *handleFor(NSUInteger place) { return [PMNPlace place:place of:nil]; }

static void makeLayers(PMNGraph *made, id<MTLDevice> device, const mpsnn_graph_description *d) {
    NSMutableArray *layers = [NSMutableArray array];
    for (uint32_t i = 0; i < d->layer_count; i++)
        [layers addObject:PMNDataSource(&d->layers[i], device)];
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

// Fills in the node of each image.
static void makeNodes(PMNGraph *made, id<MTLDevice> device, const mpsnn_graph_description *d,
                      MPSNNImageNode **images) {
    for (uint32_t i = 0; i < d->source_count; i++)
        images[d->sources[i]] =
            PMNMade([MPSNNImageNode nodeWithHandle:handleFor(i)], "MPSNNImageNode", device);
    NSMutableArray *kept = [made keep:[NSMutableArray array] as:@"nodes"];
    NSMutableArray<MPSNNFilterNode *> *filters = [NSMutableArray array];
    for (uint32_t index = 0; index < d->op_count; index++) {
        const mpsnn_op *op = &d->ops[index];
        NSMutableArray<MPSNNImageNode *> *sources = [NSMutableArray array];
        for (uint32_t i = 0; i < op->source_count; i++)
            [sources addObject:images[op->sources[i]]];
        MPSNNFilterNode *forward = op->forward == MPSNN_NO_INDEX ? nil : [filters objectAtIndex:op->forward];
        const PMNNodeParts parts = {d,   op, index, device, made->run, sources, forward, layerOf(made, d, op),
                                    kept};
        MPSNNFilterNode *filter = PMNNode(&parts);
        [filters addObject:filter];
        if (op->exports_state)
            exportState(made, filter, &parts);
        // Set even when it is None, since a new node copies the format of its source.
        images[op->result] = filter.resultImage;
        images[op->result].format = (MPSImageFeatureChannelFormat)d->images[op->result].format;
    }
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

static void noteResults(PMNGraph *made, const mpsnn_graph_description *d, MPSNNImageNode **images) {
    NSMutableArray<MPSNNImageNode *> *results = [NSMutableArray array];
    NSMutableData *needed = [NSMutableData dataWithLength:d->result_count * sizeof(BOOL)];
    for (uint32_t i = 0; i < d->result_count; i++) {
        [results addObject:images[d->results[i]]];
        ((BOOL *)needed.mutableBytes)[i] = d->results_needed[i] != 0;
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
}

static mpsnn_status graphCreate(void *device, const mpsnn_graph_description *d, void **out) {
    return PMNGuard(^{
        PMNGraph *made = PMNPooled([PMNGraph new]);
        made->run = [made keep:PMNPooled([PMNRun new]) as:@"run"];
        made->allocated = [made keep:[NSMutableIndexSet indexSet] as:@"allocated"];
        made->sharedStates = [made keep:[NSMutableIndexSet indexSet] as:@"shared states"];
        makeLayers(made, device, d);
        MPSNNImageNode **images = [[NSMutableData dataWithLength:d->image_count * sizeof(id)] mutableBytes];
        makeNodes(made, device, d, images);
        exportImages(made, d, images);
        noteResults(made, d, images);
        makeGraph(made, device);
        *out = PMNHandOver(made);
    });
}

static mpsnn_status graphReload(void *handle, const mpsnn_layer *layers) {
    return PMNGuard(^{
        PMNGraph *made = handle;
        bool hasNewBits = false;
        for (NSUInteger i = 0; i < made->layers.count; i++) {
            id layer = [made->layers objectAtIndex:i];
            hasNewBits = hasNewBits || (layers[i].bits && ![layer hasValuesOf:&layers[i]]);
            [layer takeValuesOf:&layers[i]];
        }
        // Apple's binary kernels have no way to reload. A new graph starts its dropout masks again.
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
