"""What is assumed of the probe's observations. Their code is in shim/probe/."""

from .table import FATAL, probe

probe("graph-8/gelu-descriptor", "Which node does a GeLU descriptor make?", "MPSCNNNeuronLogarithmNode")
probe("graph-8/keep-probability", "What does a dropout node without a seed keep when asked for 0.9?", "0.5")
probe(
    "graph-25/stop-gradient",
    "Which of two layers get gradient nodes when the image between them stops the gradient?",
    "handled: second; last: second",
)
probe(
    "graph-26/data-source-calls",
    "In which order is a data source loaded, read and purged?",
    "init: load read purge; reload: load read purge",
)
probe("graph-27/shared-weights", "Which gradients reach a data source that two layers share?", "32 32")
probe("graph-27/no-update-method", "Which gradient do two encodes give without an update method?", "8 8")
probe(
    "graph-28/handle-order",
    "In which order does a graph with three results list its inputs and exports?",
    "sources: a b g c; states: la lb; others: a2 a1 B C; result: A",
)
probe("graph-28/nil-handle", "Does a nil handle before another break the list of handles?", FATAL)
probe("recurrent-15/no-momentum", "Without momentum vectors, which weight and bias are written over 9 and 9?", "-1 -2")
probe("recurrent-15/one-momentum", "With one momentum vector, which weight and bias are written over 9 and 9?", "-1 9")

# Slips of Apple's that the Metal back end steers round.
probe("slip/vector-offset", "Which of 1 to 8 does an optimizer read from a vector that starts at 5?", "1 2 3 4")
probe("slip/past-the-end", "How many values does an optimizer write after a vector of 5?", "3")
probe("slip/copied-adam", "Is it fatal to give states to a copy of an Adam optimizer?", FATAL)
probe("slip/philox-padding", "How many padding values does Philox fill in 2 rows of 3, 16 bytes apart?", "2")

# What shim/metal/ and shim/core/ rely on, where Apple's headers are silent.
probe("shim/matrix-offset", "Which of 1 to 8 does an optimizer read from a matrix that starts at 5?", "5 6 7 8")
probe("shim/odd-stride", "How many values does an optimizer write after a row of 5 with a stride of 20 bytes?", "0")
probe("shim/view-read-count", "What is a temporary's count as a view is made, given reads, and used up?", "2 2 1")
probe("shim/large-read-count", "How many reads does a graph take from a temporary that has 2**30?", "1")
probe("shim/default-floats", "What does the default distribution give as Float32?", "uniform on [0, 1)")
probe("shim/random-batch-size", "What is the batch size of a new Philox and a new MTGP32?", "1 1")
probe("shim/vector-bytes", "What is the stride of a vector of 5 floats that was given none?", "20")
probe("shim/source-state", "What is an update's source state, for a half weight of 0.1?", "temporary; 0.0999756")
probe("shim/unneeded-loss", "What loss does a graph write for an error of 3 if its result is not needed?", "9")
probe("shim/plain-command-buffer", "Does a graph leave Metal's own command buffer uncommitted?", "uncommitted")
