import argparse
import os
import statistics
import time
from collections.abc import Callable


def time_in_turns(contenders: dict[str, Callable[[], object]], seconds: float) -> dict[str, list[float]]:
    """The time of each step, in milliseconds. Short turns expose every contender to the same noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(-1, 10):  # the first only warms up
        for name, step in contenders.items():
            time.sleep(0.25)  # the last contender's threads spin for a while before they park
            step()
            end = time.perf_counter() + seconds / 10
            while (start := time.perf_counter()) < end:
                step()
                if turn >= 0:
                    times[name].append(1000 * (time.perf_counter() - start))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="./build.sh bench", description="Time pympsnn beside PyTorch.")
    parser.add_argument("workloads", nargs="*", help="default: all")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument("--threads", type=int, default=cores, help="for both sides (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=4, help="for each contender (default: %(default)s)")
    options = parser.parse_args()
    if options.threads < 1 or not options.seconds > 0:
        parser.error("--threads and --seconds must be above 0")
    os.environ["PYMPSNN_THREADS"] = str(options.threads)

    import torch

    import pympsnn as mps

    from . import batch_norm, digits, recurrent
    from .workload import OURS

    workloads = digits.WORKLOADS | batch_norm.WORKLOADS | recurrent.WORKLOADS
    if unknown := set(options.workloads) - set(workloads):
        parser.error(f"there is no workload {', '.join(unknown)}; choose from {', '.join(workloads)}")
    torch.set_num_threads(options.threads)
    device = mps.MTLCreateSystemDefaultDevice()
    print(f"pympsnn on {device.name}; PyTorch {torch.__version__} on the CPU with {options.threads} threads; float32")
    print(f"{'workload':<16}{'pympsnn, ms':>24}{'PyTorch, ms':>24}{'speed-up':>10}{'GFLOP/s':>9}  PyTorch's setting")
    for name in options.workloads or workloads:
        make_contenders, gigaflop = workloads[name]
        times = time_in_turns(make_contenders(device), options.seconds)
        quartiles = {contender: statistics.quantiles(values * 2, n=4) for contender, values in times.items()}
        ours = quartiles.pop(OURS)
        setting, theirs = min(quartiles.items(), key=lambda item: item[1][1])
        cells = "".join(f"{f'{median:.3g} ({low:.3g}-{high:.3g})':>24}" for low, median, high in (ours, theirs))
        print(f"{name:<16}{cells}{theirs[1] / ours[1]:>9.2f}x{1000 * gigaflop / ours[1]:>9.0f}  {setting}")
    print("Each time is the median, with the quartiles.")


if __name__ == "__main__":
    main()
