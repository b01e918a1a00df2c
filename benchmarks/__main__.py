"""The command line of the benchmarks."""

import argparse
import json
import math
import os
import re
import sys
from functools import partial
from pathlib import Path

from .timing import Quartiles, time_steps

# Each library reads its variable when it is imported. ONNX Runtime has no such variable.
AVX2_ONLY = {
    "PYMPSNN_KERNELS": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
AVX2_NOTICE = "PyTorch is limited to AVX2 too. ONNX Runtime cannot be, and uses AVX-512 if the processor has it."
ON_A_MAC = (
    "On a Mac the workloads run on Metal, beside PyTorch's mps device. PYMPSNN_BACKEND=portable runs them on the CPU."
)
SECONDS = {"workloads": 4, "wide": 0.8, "interfaces": 0.8, "host": 1, "building": 3}
SECONDS |= {"cuda": 1, "sweep": 0.16, "limits": 1.5}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./build.sh bench", description="Time pympsnn beside its peers.", epilog=ON_A_MAC
    )
    add, parts = parser.add_argument, parser.add_mutually_exclusive_group()
    add("names", nargs="*", help="only the cases whose names contain one of these (default: all)")
    add_part = partial(parts.add_argument, dest="part", action="store_const", default="workloads")
    add_part("--wide", const="wide", help="time networks of twelve families through pympsnn.models, on the CPU")
    add_part("--interfaces", const="interfaces", help="time one perceptron through each interface, on the CPU")
    add_part("--host", const="host", help="time what each part of a training step costs apart from its arithmetic")
    add_part("--building", const="building", help="time building and archiving a long graph, imports and checkpoints")
    add_part("--sweep", const="sweep", help="time single layers of many shapes instead of the workloads")
    add_part("--limits", const="limits", help="measure memory, half precision, threads, idleness, growth and kernels")
    add_part("--cuda", const="cuda", help="time the workloads on an NVIDIA GPU, beside PyTorch on the same GPU")
    add("--threads", type=int, help="the number of threads on each side (default: the engine's own default)")
    defaults = ", ".join(f"{seconds} for the {part}" for part, seconds in SECONDS.items())
    add("--seconds", type=float, help=f"how long to time each side of a case (default: {defaults})")
    add("--avx2", action="store_true", help="limit pympsnn and PyTorch to AVX2; ONNX Runtime has no such setting")
    add(
        "--compile", action="store_true", help="with --wide: also try torch.compile, which takes a minute for each case"
    )
    add("--tf32", action="store_true", help="with --cuda: let both sides use TF32")
    add("--alone", action="store_true", help="run only pympsnn, without pauses, for use under a profiler")
    add("--half", action="store_true", help="with --alone: run the graphs in half precision, which is their default")
    add("--numpy", action="store_true", help="with --sweep: run each step from NumPy arrays to NumPy arrays")
    add("--json", type=Path, metavar="FILE", help="also write the results to this file")
    add("--chart", type=Path, metavar="FILE", help="with --wide: draw the speed-ups in this SVG file")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_intermixed_args()
    if options.seconds is None:
        options.seconds = SECONDS[options.part]
    if (options.threads is not None and options.threads < 1) or not 0 < options.seconds < math.inf:
        parser.error("--threads and --seconds must be above 0")
    if options.numpy and (options.part != "sweep" or options.alone):
        parser.error("--numpy needs --sweep, without --alone; the workloads always include NumPy's copies")
    if options.compile and (options.part != "wide" or options.alone):
        parser.error("--compile needs --wide, without --alone")
    if options.tf32 and options.part != "cuda":
        parser.error("--tf32 needs --cuda")
    if options.half and not options.alone:
        parser.error("--half needs --alone, since the peers compute in float32")
    if options.alone and (options.json or options.chart or options.part in ("limits", "host", "building")):
        parser.error("--alone compares nothing, so it takes none of --json, --chart, --limits, --host and --building")
    if options.half and options.part != "workloads":
        parser.error(f"--half is for the workloads, not for --{options.part}")
    if options.chart and options.part != "wide":
        parser.error("--chart needs --wide")
    for path in filter(None, (options.json, options.chart)):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{path} is a folder, or its folder does not exist")
    return options


def main() -> None:
    parser = make_parser()
    options = parse(parser)
    part, seconds = options.part, options.seconds
    os.environ.update(AVX2_ONLY if options.avx2 else {})
    if options.threads:
        os.environ.update(PYMPSNN_THREADS=str(options.threads))
    if part == "cuda":
        os.environ.update(PYMPSNN_DEVICE="cuda", PYMPSNN_TF32=str(int(options.tf32)))
    elif part not in ("workloads", "host", "building"):  # these parts' peers run on the CPU
        os.environ.update(PYMPSNN_BACKEND="portable", PYMPSNN_DEVICE="cpu")
    elif sys.platform != "darwin":
        os.environ.update(PYMPSNN_DEVICE="cpu")

    # The engine reads the variables above when it loads, so these imports must come after them.
    import pympsnn as mps
    from pympsnn.examples._common.aliases import Format

    from . import building, chart, gpu, host, interfaces, limits, report, sweep, wide
    from .catalog import ONNX_RUNTIME, PYTORCH, WORKLOADS, missing_modules

    device = mps.MTLCreateSystemDefaultDevice()
    is_metal = mps.backend().name == "metal"
    workloads = gpu.WORKLOADS if part == "cuda" or (is_metal and not options.alone) else WORKLOADS
    modules = (building, host, interfaces, limits, sweep, wide)
    known = list({each.__name__.split(".")[-1]: each.CASES for each in modules}.get(part, workloads))
    if unknown := [name for name in options.names if not any(name in case for case in known)]:
        parser.error(f"there is no {', '.join(unknown)} in the {part}; choose from {', '.join(known)}")
    cases = list(dict.fromkeys(case for name in options.names or [""] for case in known if name in case))

    if not options.alone and is_metal and not gpu.has_metal_peer():
        parser.error("PyTorch's mps device is not available here; pass --alone, or set PYMPSNN_BACKEND=portable")
    needs_pytorch = part in ("sweep", "cuda") or any(case.startswith("memory/") for case in cases)
    if not options.alone and needs_pytorch and missing_modules(PYTORCH):
        parser.error(f"these cases of --{part} are compared with PyTorch, which is not installed")
    if part in ("wide", "interfaces") and (missing := missing_modules(PYTORCH) + missing_modules(ONNX_RUNTIME)):
        parser.error(f"--{part} needs {' and '.join(missing)}, which this environment lacks")

    engine_threads = re.search(r"(\d+) threads?\)", device.name)
    threads = options.threads or (int(engine_threads[1]) if engine_threads else 1)
    results = report.describe(device)
    results |= {"threads": threads, "seconds": seconds, "avx2_only": options.avx2}
    versions = ", ".join(f"{package} {version}" for package, version in results["versions"].items())
    print(f"{device.name} on {results['processor']}; {versions}")
    if options.alone:
        format = Format.FLOAT16 if options.half else Format.FLOAT32
        for case in cases:
            if part == "wide":
                step, _ = wide.steps_of(device, case, threads, compiles=False)
            elif part == "interfaces":
                step, _ = interfaces.steps_of(device, case, threads)
            elif part == "sweep":
                step = sweep.make_ours(device, case).step
            else:
                step = workloads[case].make_ours(device, format, 1).step
            print(f"{case:<31}{Quartiles.of(time_steps(step, seconds))} ms")
        return
    if options.avx2:
        print(AVX2_NOTICE)
    if part == "limits":
        results |= limits.run(cases, threads, seconds)
    elif part == "cuda":
        results |= gpu.run_cuda(device, cases, seconds, allows_tf32=options.tf32)
    elif part == "wide":
        results |= wide.run(device, cases, threads, seconds, options.compile)
    elif part == "interfaces":
        results |= interfaces.run(device, cases, threads, seconds)
    elif part == "host":
        results |= host.run(device, cases, seconds)
    elif part == "building":
        results |= building.run(device, cases, seconds)
    elif part == "sweep":
        results |= sweep.run(device, cases, threads, seconds, with_numpy=options.numpy)
    elif is_metal:
        results |= gpu.run_metal(device, cases, seconds)
    else:
        results |= report.run(device, cases, threads, seconds)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if options.chart:
        options.chart.write_text(chart.draw(results["wide"], f"{results['processor']}, {device.name}; float32"))


if __name__ == "__main__":
    main()
