"""Print what a development environment needs, one requirement a line: `requirements.py [EXTRA]`."""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    settings = tomllib.loads((Path(__file__).resolve().parent.parent / "pyproject.toml").read_text())
    project = settings["project"]
    extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
    tools = ["cmake" + settings["tool"]["scikit-build"]["cmake"]["version"], "ninja", "setuptools"]
    print("\n".join([*tools, *project["dependencies"], *extras]))
