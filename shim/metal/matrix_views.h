// Apple's matrices and vectors over the core's views. A view without a buffer gives nil.
#import "common.h"

// The whole matrix. The view's origin goes to the kernel.
MPSMatrix *PMNMatrix(mpsnn_matrix_view view);
MPSMatrix *PMNMatrixOverRows(mpsnn_rows rows, MPSDataType type);
NSArray<MPSMatrix *> *PMNMatrices(const mpsnn_matrix_view *views, size_t count);
MPSVector *PMNVector(mpsnn_matrix_view view);
// With a reference to its buffer for the core.
mpsnn_backend_matrix PMNRetainMatrixForCore(MPSMatrix *matrix);

static inline MTLOrigin PMNOrigin(mpsnn_matrix_view view) { return MTLOriginMake(view.row, view.column, 0); }
