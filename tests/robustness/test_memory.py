"""Memory and the number of objects stay flat over thousands of training steps."""

import os
import textwrap

import pytest
from support import LONG, SANITIZED, STANDIN, run_code

# Each defines step(commands), which returns something to read once the command buffer has run.
GRAPH = """
    from networks import Regression
    net = Regression(device, rng).build()

    def step(commands):
        return net.encode(commands).loss_images()
"""
CALLBACKS = """
    from graph_runs import Allocator, Style, encode, exported, image, with_policy
    from norm_sources import BatchNorm, having
    from support import graph_of
    node = having(BatchNorm, update_gamma_and_beta_on_cpu=lambda *_: True)(rng).node(image())
    with_policy(node, lambda *_: None).training_style = Style.UPDATE_DEVICE_CPU
    exported(node.result_state, "state")
    graph = graph_of(device, *node.training_graph())
    graph.destination_image_allocator = Allocator()

    def step(commands):
        return encode(graph, commands, x=np.ones((2, 1, 1, 6), "f")).states["state"][0].mean()
"""
RECURRENT = """
    from cells import Cell
    from recurrent import Trainer
    cell, states = Cell(rng, "lstm"), [None]
    trainer, (xs, dhs) = Trainer(queue, cell), cell.data(rng, (2, 2))

    def step(commands):  # the state is carried on for ever, and must not keep its past alive
        trainer.layer.training_state_is_temporary ^= True
        forward = trainer.forward(commands, xs, states.pop())
        states.extend(forward.states)
        return trainer.backward(commands, forward, dhs)[0][0]
"""


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer holds freed memory back")
@pytest.mark.parametrize(
    ("model", "steps"), [(GRAPH, 10_000), (CALLBACKS, 3000), (RECURRENT, 4000)], ids=["graph", "callbacks", "recurrent"]
)
def test_memory_is_flat_over_many_steps(model, steps):
    steps = 100_000 if LONG else 3000 if STANDIN else steps
    start = """
        import gc, pathlib, resource, sys
        from pympsnn import capi

        def peak_bytes():
            if sys.platform == "darwin":
                return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            # On Linux that figure starts at the parent's, which would hide any growth below it.
            return 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

        device, rng = mps.MTLCreateSystemDefaultDevice(), np.random.default_rng(0)
        queue = device.new_command_queue()
    """
    # The stand-in keeps a bounded number of freed objects to detect their use, so growth is measured after a warm-up.
    measure = f"""
        def train(steps):
            for _ in range(steps):
                with mps.MPSCommandBuffer(queue) as commands:
                    result = step(commands)
                    commands.add_completed_handler(lambda finished: None)
                result.numpy()
            objects = len(gc.get_objects())  # first, since that list raises the peak
            return peak_bytes(), capi.live_objects(), objects

        gc.disable()  # a step must free its objects without the cycle collector
        print(*np.subtract(*[train(steps) for steps in (2000, {steps})][::-1]))
    """
    code = "".join(map(textwrap.dedent, (start, model, measure)))
    peak_bytes, native_objects, python_objects = map(int, run_code(code, timeout=3600).split())
    print(f"grew by {peak_bytes} bytes, {native_objects} native and {python_objects} Python objects")
    assert native_objects == 0
    assert python_objects < 100
    assert peak_bytes < (1024 if STANDIN or os.uname().sysname == "Linux" else 16_384) * 1024
