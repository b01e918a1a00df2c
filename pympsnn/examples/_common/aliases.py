"""Short names for types and constants that most examples use."""

import numpy as np
from numpy.typing import NDArray

import pympsnn as mps

Floats = NDArray[np.float32]
Format = mps.MPSImageFeatureChannelFormat
CHANNELS_LAST = mps.MPSDataLayout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS  # HWC
