"""Print each version floor of pyproject.toml as an exact pin, for pip's --constraint."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["onnx"]]:
    if not (floor := re.match(r"([\w.-]+)>=([0-9.]+)", requirement)):
        raise SystemExit(f"{requirement} declares no floor")
    print(f"{floor[1]}=={floor[2]}")
