import os

import pytest
from support import STANDIN, run_code


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer holds freed memory back")
def test_memory_is_flat_over_many_steps():
    # The stand-in's zombies take a while to reach their bound, so growth is measured after a warm-up.
    code = f"""
        import gc, resource, sys
        from networks import Regression
        from pympsnn import capi

        device = mps.MTLCreateSystemDefaultDevice()
        net, queue = Regression(device, np.random.default_rng(0)).build(), device.new_command_queue()

        def train(steps):
            for _ in range(steps):
                with mps.MPSCommandBuffer(queue) as commands:
                    labels = net.encode(commands)
                    commands.add_completed_handler(lambda finished: None)
                labels.loss_images().numpy()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            return peak, capi.live_objects(), len(gc.get_objects())

        gc.disable()  # a steady step must not rely on the cycle collector
        print(*np.subtract(*[train(steps) for steps in (2000, {3000 if STANDIN else 10_000})][::-1]))
    """
    peak_bytes, native_objects, python_objects = map(int, run_code(code, timeout=600).split())
    assert native_objects == 0
    assert python_objects < 100
    assert peak_bytes < (512 if STANDIN or os.uname().sysname == "Linux" else 16_384) * 1024
