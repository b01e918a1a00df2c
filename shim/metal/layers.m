// What all data sources have in common, which is mostly the way to the core's update hook.
#import "scratch.h"
#import "weights.h"

#include <stdio.h>

NSData *PMNFloats(mpsnn_floats array) {
    return array.values ? [NSData dataWithBytes:array.values length:array.count * sizeof(float)] : nil;
}

void PMNCountOneRead(MPSState *state) {
    if (state.isTemporary && state.readCount > 0)
        state.readCount -= 1;
}

id PMNDataSource(const mpsnn_layer_weights *layer, id<MTLDevice> device) {
    return layer->normalization.channels ? (id)[PMNNormalization normalizationWithLayer:layer]
                                         : [PMNWeights weightsWithLayer:layer device:device];
}

// The other classes declare their methods as these two do.
void PMNImport(id kernel, id layer, id<MTLCommandBuffer> commands, uint32_t what,
               const mpsnn_weight_buffers *values) {
    if ([layer isKindOfClass:[PMNWeights class]])
        [(MPSCNNConvolution *)kernel reloadWeightsAndBiasesWithCommandBuffer:commands
                                                                       state:[layer stateOver:values]];
    else if (what == MPSNN_UPDATES_WEIGHTS)
        [(MPSCNNBatchNormalization *)kernel
            reloadGammaAndBetaWithCommandBuffer:commands
                              gammaAndBetaState:PMNNormalizationState(what, values)];
    else
        [(MPSCNNBatchNormalization *)kernel
            reloadMeanAndVarianceWithCommandBuffer:commands
                              meanAndVarianceState:PMNNormalizationState(what, values)];
}

@implementation PMNLayer

- (void)update:(uint32_t)updates at:(uint32_t)op of:(PMNRun *)run {
    _run = [self keep:run as:@"run"];
    _op = op;
    _updates = updates;
}

- (id)update:(uint32_t)what
      states:(NSArray<MPSState *> *)states
       parts:(mpsnn_state_parts (^)(id state))parts
        wrap:(id (^)(const mpsnn_weight_buffers *result))wrap {
    id updated = nil, *out = &updated;
    const mpsnn_status status = !(_updates & what) || _run->isRehearsal ? MPSNN_OK : PMNGuard(^{
        const NSUInteger count = states.count;
        mpsnn_state_parts *all = PMNZeros(count, sizeof *all);
        for (NSUInteger i = 0; i < count; i++)
            all[i] = parts([states objectAtIndex:i]);
        mpsnn_weight_buffers result = {0};
        const mpsnn_graph_encoding *encoding = self->_run->encoding;
        encoding->update(encoding->context, self->_op, what, all, count, &result);
        if (result.weights)
            *out = [self->_run hold:wrap(&result)];
    });
    if (status != MPSNN_OK && !_run->failure[0])
        snprintf(_run->failure, sizeof _run->failure, "%s", PMNLastError());
    for (MPSState *state in states)
        PMNCountOneRead(state);
    return updated;
}

- (BOOL)load {
    return YES;
}

- (void)purge {
}

- (NSString *)label {
    return nil;
}

@end
