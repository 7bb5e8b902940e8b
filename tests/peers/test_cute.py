"""The emulator's fragments against CuTe's.

The emulator and the code generator were written from one reading of the PTX manual, so a mistake
could be in both. NVIDIA's own tables are the independent source.
"""

import subprocess
from importlib.metadata import files
from pathlib import Path

from cinnpy.measure import emulator


def folder_of(package, file):
    """The folder that a compiler must search to find this header."""
    path = str(next(each for each in files(package) if str(each).endswith(f"/{file}")).locate())
    return path.removesuffix(file)


def test_every_value_of_every_fragment_is_where_cute_has_it(tmp_path):
    folders = [
        emulator.HERE,
        folder_of("nvidia-cutlass", "cute/tensor.hpp"),
        folder_of("nvidia-cuda-runtime", "cuda_runtime_api.h"),
        folder_of("nvidia-cuda-cccl", "cuda/std/utility"),
        folder_of("triton", "crt/host_defines.h"),
    ]
    source, program = Path(__file__).with_name("cute_layouts.cpp"), tmp_path / "compare"
    command = ["c++", "-std=c++17", "-w", *(f"-I{each}" for each in folders), source, "-o", program]
    subprocess.run(command, check=True)
    assert subprocess.check_output(program, text=True).splitlines() == [
        *["left 256 256", "right 128 128", "sum 128 128"] * 2,
        *["x2 128 128", "x4 256 256", "x2.trans 128 128", "x4.trans 256 256"],
    ]
