import argparse
import json
import math
import os
from pathlib import Path

from .timing import Spread, take_turn

# Each library reads its own variable as it loads. ONNX Runtime has none.
AVX2_ONLY = {
    "PYMPSNN_KERNELS": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
AVX2_NOTICE = "PyTorch is limited to AVX2 too. ONNX Runtime cannot be, and uses AVX-512 if the processor has it."


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./build.sh bench", description="Time pympsnn beside its peers.")
    add = parser.add_argument
    add("workloads", nargs="*", help="default: all")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    add("--threads", type=int, default=cores, help="for both sides (default: %(default)s)")
    add("--seconds", type=float, default=4, help="for each contender (default: %(default)s)")
    add("--avx2", action="store_true", help="limit us and PyTorch to AVX2; ONNX Runtime has no such setting")
    add("--alone", action="store_true", help="run only our side, without a pause, as for a profiler")
    add("--half", action="store_true", help="with --alone: give graphs their default, half precision")
    add("--json", type=Path, metavar="FILE", help="write the figures there too")
    add("--chart", type=Path, metavar="FILE", help="draw the workloads' speed-ups there, as SVG")
    return parser


def main() -> None:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    if options.threads < 1 or not 0 < options.seconds < math.inf:
        parser.error("--threads and --seconds must be above 0")
    if options.half and not options.alone:
        parser.error("--half needs --alone, since the peers compute in float32")
    if options.alone and (options.json or options.chart):
        parser.error("--alone compares nothing, so it writes neither --json nor --chart")
    for path in filter(None, (options.json, options.chart)):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{path} is a folder, or its folder does not exist")
    os.environ.update({"PYMPSNN_THREADS": str(options.threads)} | (AVX2_ONLY if options.avx2 else {}))

    import pympsnn as mps
    from pympsnn.examples.layers import Format

    from . import chart, report
    from .catalog import WORKLOADS

    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    names, device = options.workloads or list(WORKLOADS), mps.MTLCreateSystemDefaultDevice()
    results = report.describe(device) | {"threads": options.threads, "avx2_only": options.avx2}
    versions = ", ".join(f"{package} {version}" for package, version in results["versions"].items())
    print(f"{device.name} on {results['processor']}; {versions}")
    if options.alone:
        for name in names:
            ours = WORKLOADS[name].make_ours(device, Format.FLOAT16 if options.half else Format.FLOAT32, 1)
            print(f"{name:<15}{Spread.of(take_turn(ours.step, options.seconds))} ms")
        return
    if options.avx2:
        print(AVX2_NOTICE)
    results |= report.run(device, names, options.threads, options.seconds)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if options.chart:
        caption = f"{results['processor']}, {device.name}; float32; the median time of one step"
        options.chart.write_text(chart.draw(results["workloads"], caption))


if __name__ == "__main__":
    main()
