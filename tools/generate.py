"""Write the files that follow mechanically from spec/apple-api.json.

Run `python tools/generate.py` after changing the table or this script. A test fails if the output is stale.
"""

import json
import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Generated from spec/apple-api.json by tools/generate.py. Do not edit."

# C prefixes that are shorter than the rule in c_prefix() would make them.
SHORT_PREFIXES = {
    "MPSImageFeatureChannelFormat": "FORMAT",
    "MPSImageEdgeMode": "EDGE",
    "MPSMatrixRandomDistribution": "DISTRIBUTION",
    "MPSNNConvolutionAccumulatorPrecisionOption": "ACCUMULATOR",
    "MPSNNPaddingMethod": "PADDING",
    "MPSCNNNeuronType": "NEURON",
    "MPSCNNLossType": "LOSS",
    "MPSCNNReductionType": "REDUCTION",
    "MPSCNNWeightsQuantizationType": "QUANTIZATION",
    "MPSNNRegularizationType": "REGULARIZATION",
    "MTLCPUCacheMode": "CPU_CACHE_MODE",
    "MTLResourceOptions": "RESOURCE",
}
FLAG_ENDINGS = ("Options", "Flags", "GradientOption", "Usage", "PaddingMethod", "TrainingStyle")
SCALARS = {"NSUInteger": "int", "NSInteger": "int", "uint32_t": "int", "double": "float"}


def c_prefix(enum: str) -> str:
    """MPSNN_, then the enum's name in capitals without Apple's prefix."""
    bare = re.sub(r"^(MPSCNN|MPSNN|MPS|MTL)", "", enum).replace("RNN", "Rnn")
    return "MPSNN_" + SHORT_PREFIXES.get(enum, re.sub(r"(?<!^)(?=[A-Z])", "_", bare).upper())


def c_enums(table: dict[str, Any]) -> str:
    lines = [f"/* {NOTICE} */", "#ifndef MPSNN_ENUMS_H", "#define MPSNN_ENUMS_H"]
    for name, enum in table["enums"].items():
        lines += ["", f"/* {name} */"]
        lines += [f"#define {c_prefix(name)}_{member} {value}u" for _, member, value in enum["members"]]
    return "\n".join([*lines, "", "#endif", ""])


def python_enums(table: dict[str, Any]) -> str:
    lines = ['"""Apple\'s enumerations.', "", NOTICE, '"""', "", "from enum import IntEnum, IntFlag"]
    for name, enum in table["enums"].items():
        base = "IntFlag" if name.endswith(FLAG_ENDINGS) else "IntEnum"
        lines += ["", "", f"class {name}({base}):", f'    """Mirrors ``{name}``."""', ""]
        lines += [f"    {member} = {value}" for _, member, value in enum["members"]]
    return "\n".join([*lines, ""])


def python_structs(table: dict[str, Any]) -> str:
    lines = ['"""Apple\'s structs, as named tuples.', "", NOTICE, '"""', "", "from typing import NamedTuple"]
    # Structs of scalars come first, since the others are made of them.
    for name, fields in sorted(table["structs"].items(), key=lambda item: item[1][0][2] not in SCALARS):
        lines += ["", "", f"class {name}(NamedTuple):", f'    """Mirrors ``{name}``."""', ""]
        lines += [f"    {field}: {SCALARS.get(kind, kind)}" for _, field, kind in fields]
    return "\n".join([*lines, ""])


def load_table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads((ROOT / "spec/apple-api.json").read_text())
    return table


def generated_files() -> dict[Path, str]:
    table = load_table()
    return {
        ROOT / "shim/include/mpsnn_enums.h": c_enums(table),
        ROOT / "pympsnn/enums.py": python_enums(table),
        ROOT / "pympsnn/structs.py": python_structs(table),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
