"""What the two recurrent layers share."""

from .._core.kernel import MPSKernel
from .._ffi.object import Property


class RecurrentLayer(MPSKernel):
    _copied = (*MPSKernel._copied, "store_all_intermediate_states", "recurrent_output_is_temporary")
    _repr_names = ("input_feature_channels", "output_feature_channels")

    input_feature_channels = Property(int, "Columns of each step's input.")
    output_feature_channels = Property(int, "Columns of each step's output.")
    store_all_intermediate_states = Property(
        bool,
        "Whether an encode appends a recurrent state for each step, in the order of time, or just one.",
        writable=True,
    )
    recurrent_output_is_temporary = Property(
        bool, "Whether recurrent states are temporaries. No encode lowers their read counts.", writable=True
    )
