"""Print the line coverage of shim/metal from `llvm-cov export` on standard input, and fail if it is too low."""

import json
import sys
from pathlib import Path

REQUIRED = 0.9

if __name__ == "__main__":
    files = json.load(sys.stdin)["data"][0]["files"]
    lines = {
        Path(file["filename"]).name: file["summary"]["lines"] for file in files if "/shim/metal/" in file["filename"]
    }
    lines["shim/metal"] = {key: sum(counts[key] for counts in lines.values()) for key in ("covered", "count")}
    print("Lines executed against the stand-in:")
    for name, counts in lines.items():
        print(f"  {name:<14}{counts['covered']:>5} of {counts['count']:>4}  {counts['covered'] / counts['count']:.1%}")
    if lines["shim/metal"]["covered"] < REQUIRED * lines["shim/metal"]["count"]:
        sys.exit(f"At least {REQUIRED:.0%} of shim/metal must be executed.")
