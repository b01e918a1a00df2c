/* Handles new weights that a client loads into a graph's kernels on the GPU. */
#import "graph/graph_encoding.h"
#import "kernels/kernels.h"

/* The engine accepts new weights only as part of a graph's encode, so a reload waits for the next encode. */
@interface StandInReload : StandInObject {
@public
    MPSState *_state; /* keeps the buffers alive */
    StandInCommandBuffer *_commands;
    uint32_t _updateKind;
    mpsnn_weight_buffers _values;
}
@end

@implementation StandInReload
@end

void standin_reload_in_graph(MPSKernel *kernel, uint32_t updateKind, MPSState *state,
                             id<MTLCommandBuffer> commandBuffer) {
    StandInReload *reload = NEW(StandInReload);
    reload->_commands = [standin_commands(commandBuffer) retain];
    [reload->_commands checkDevice:kernel.device];
    REQUIRE(!reload->_commands->_isEncodingGraph && !state.isTemporary,
            "a reload of a graph's kernel during an encode, or from a temporary, is not modelled");
    reload->_state = [state retain];
    reload->_updateKind = updateKind;
    reload->_values = standin_read_values(state, updateKind, &kernel->_layer->_values, reload->_commands);
    [kernel->_reloads addObject:reload];
}

@implementation StandInGraphEncoding (Reloads)

/* Leaves out the reloads whose command buffer was never committed. */
- (NSArray<StandInReload *> *)reloadsOf:(uint32_t)index {
    NSMutableArray *kept = [NSMutableArray array];
    for (StandInReload *reload in [_graph->_kernels objectAtIndex:index]->_reloads)
        if (reload->_commands == _commands || reload->_commands.status != MTLCommandBufferStatusNotEnqueued)
            [kept addObject:reload];
    return kept;
}

/* Apple's gradient kernel may keep its own copy of the weights, so a client must reload both kernels. The
 * engine has only one copy and would hide that mistake. */
- (void)checkGradient:(uint32_t)index {
    const mpsnn_op *op = [_ir op:index];
    if (op->family != MPSNN_FAMILY_CONVOLUTION || ![_ir isRead:op->result])
        return;
    StandInReload *own = [self reloadsOf:index].lastObject,
                  *forward = [self reloadsOf:op->forward].lastObject;
    REQUIRE(own && forward ? !memcmp(&own->_values, &forward->_values, sizeof own->_values) : own == forward,
            "a convolution and its gradient were not reloaded alike");
}

- (void)addReloadsTo:(mpsnn_graph_encoding *)encoding {
    NSMutableData *imports = [NSMutableData data];
    for (uint32_t index = 0; index < _ir->_filters.count; index++) {
        const mpsnn_op *op = [_ir op:index];
        if (op->layer == MPSNN_NO_INDEX)
            continue;
        if (op->is_gradient && op->layer == [_ir op:op->forward]->layer) {
            [self checkGradient:index];
            continue;
        }
        for (StandInReload *reload in [self reloadsOf:index]) {
            [imports appendBytes:&(mpsnn_weight_import){op->layer, reload->_updateKind, reload->_values}
                          length:sizeof(mpsnn_weight_import)];
            [_commands keep:reload->_state];
        }
    }
    for (MPSKernel *kernel in _graph->_kernels)
        [kernel->_reloads removeAllObjects];
    encoding->imports = imports.bytes;
    encoding->import_count = imports.length / sizeof(mpsnn_weight_import);
}

@end
