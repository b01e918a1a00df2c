// Fuses a neuron into the convolution before it. Apple's graph does that by itself, but not across a custom
// padding policy, and every layer that takes weight imports has such a policy. For those layers, the neuron
// goes into the convolution's descriptor.
#import "common.h"

// Returns, for each operation, the index of the convolution that it is fused into, or MPSNN_NO_INDEX. The
// array lasts as long as the current autorelease pool.
const uint32_t *PMNFusedNeurons(const mpsnn_graph_description *description);
