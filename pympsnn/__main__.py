"""`python -m pympsnn doctor` and `python -m pympsnn conform`. See docs/conformance.md."""

import argparse
import os
import sys
from pathlib import Path

from .diagnostics import conform, doctor

LONGEST_TIMEOUT = 86400


def seconds(text: str) -> float:
    if not 0 < (value := float(text)) <= LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"{text} is out of range; it must be above 0 and at most {LONGEST_TIMEOUT}")
    return value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m pympsnn", description="Check pympsnn on this machine.")
    commands = parser.add_subparsers(dest="command", required=True)
    examine = commands.add_parser("doctor", help="show versions and devices, and train one step on each back end")
    examine.add_argument("--json", action="store_true", help="print JSON, for a bug report")
    compare = commands.add_parser("conform", help="compare two back ends, and test what is assumed about Apple's")
    compare.add_argument(
        "--output", type=Path, default="pympsnn-conform.json", metavar="FILE", help="the report (default: %(default)s)"
    )
    compare.add_argument(
        "--only",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="run just these: a name, the part before a slash (pooling, graph-23), or a pattern with *",
    )
    compare.add_argument("--list", action="store_true", help="print the names, and run nothing")
    for command in (examine, compare):
        # The default is long, because MPS compiles its shaders on first use and a suspect GPU is tested first.
        command.add_argument(
            "--timeout", type=seconds, default=120, metavar="SECONDS", help="when a step has hung (default: 120)"
        )
    return parser


def main() -> int:
    """Return the exit status: 0 on success, or 1 if a check failed. Invalid arguments exit with 2."""
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.command == "doctor":
        return 0 if doctor.run(as_json=arguments.json, timeout=arguments.timeout) else 1
    try:
        cases, experiments = conform.select(arguments.only)
        if arguments.list:
            print(*cases, *experiments, sep="\n")
            return 0
        return 0 if conform.run(cases, experiments, arguments.output, arguments.timeout) else 1
    except conform.UsageError as error:
        parser.exit(2, f"{parser.prog} conform: error: {error}\n")


if __name__ == "__main__":
    try:
        status = main()
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # otherwise the flush at exit fails too
        status = 141
    sys.exit(status)
