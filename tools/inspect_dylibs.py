"""Check what the macOS libraries export and load: `inspect_dylibs.py LLVM_OBJDUMP FOLDER`."""

import re
import subprocess
import sys
from pathlib import Path

SHIM = Path(__file__).resolve().parent.parent / "shim"
HEADERS = (SHIM / "include/mpsnn.h", SHIM / "core/base/interrupts.h")
ENGINE = "libmpsnn_engine.dylib"


def declared_functions() -> set[str]:
    code = re.sub(r"/\*.*?\*/", "", "".join(header.read_text() for header in HEADERS), flags=re.DOTALL)
    return set(re.findall(r"\b(mpsnn_\w+)\((?!\*)", code))


def problems(objdump: str, folder: Path) -> list[str]:
    def dump(name: str, option: str) -> str:
        return subprocess.run(
            [objdump, "--macho", option, folder / name], capture_output=True, text=True, check=True
        ).stdout

    found = []
    for name, wanted in (("libmpsnn.dylib", declared_functions()), (ENGINE, {"mpsnn_engine_table"})):
        exported = set(re.findall(r"^0x\w+\s+_(\S+)", dump(name, "--exports-trie"), flags=re.MULTILINE))
        if exported != wanted:
            found.append(f"{name} lacks {sorted(wanted - exported)} and also exports {sorted(exported - wanted)}")
        if "NOUNDEFS" not in dump(name, "--private-header") or "flat-namespace" in dump(name, "--bind"):
            found.append(f"{name} leaves symbols to be looked up at run time")
    loaded = dump("libmpsnn.dylib", "--dylibs-used")
    frameworks = ("Metal", "MetalPerformanceShaders", "CoreGraphics")
    found += [f"libmpsnn.dylib does not load {name}" for name in frameworks if f"/{name}.framework/" not in loaded]
    # It opens the engine by this bare name, in the folder that it was itself loaded from.
    if ENGINE in loaded or b"\0" + ENGINE.encode() + b"\0" not in (folder / "libmpsnn.dylib").read_bytes():
        found.append("libmpsnn.dylib does not name the engine by a path relative to itself")
    return found


if __name__ == "__main__":
    if trouble := problems(sys.argv[1], Path(sys.argv[2])):
        sys.exit("\n".join(trouble))
    print(f"libmpsnn.dylib exports the {len(declared_functions())} functions of its headers, and nothing else")
