"""A device as plain data."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

from cinnpy.errors import InputError
from cinnpy.ir.dtypes import BYTES, is_half

GPU_LOCAL_BYTES = 512 << 10  # CUDA's limit for one thread.
AMPERE = 80  # The first architecture with mma.sync's m16n8k16, and with cp.async.
# Dense 16-bit flops of an SM in a cycle, with float32 sums.
TENSOR_FLOPS = {"sm_80": 2048, "sm_87": 2048, "sm_90": 4096, "sm_100": 8192, "sm_103": 8192}
# The other architectures are sold in two kinds of card, and only its name tells which one it is.
# GeForce cards, the L40 and the A10G add up float32 at half the rate of these.
PROFESSIONAL_TENSOR_FLOPS, GEFORCE_TENSOR_FLOPS = 1024, 512
PROFESSIONAL_CARD = re.compile(
    r"(?<![a-z0-9])(rtx)?(l4|l40s|a2|a10|a16|a40|a[0-9]{2}00|[0-9]{4}.?ada|rtx.?pro.?[0-9]*)"
    r"(?![a-z0-9])"
)
CUDA_ARCH = re.compile(r"(?:sm|compute|cc)?[ _-]?([0-9]{1,2})[._]?([0-9][af]?)")  # SM_80, or 8.0.
MAY_BE_ZERO = ("l3_bytes", "tensor_gflops", "watts")
LEFT_OUT_IF_ZERO = ("tensor_gflops", "watts")  # So the text of a target stored without them stays.


@dataclass(frozen=True)
class Target:
    """A device, as plain data. Sizes are in bytes. On a GPU, a core is one SM or compute unit."""

    name: str
    kind: str  # cpu, cuda or hip
    cores: int
    gflops: float  # Peak float32 rate of all cores.
    gbps: float  # Main memory's bandwidth, in GB/s.
    l1_bytes: int = 32 << 10  # Of one core.
    l2_bytes: int = 1 << 20  # Of one core on a CPU, of the whole device on a GPU.
    l3_bytes: int = 0
    ghz: float = 1.5
    arch: str = ""  # sm_90, gfx906, or the CPU's instruction set.
    vector_bytes: int = 16
    max_registers: int = 255  # Of one thread; vector registers on a CPU.
    local_bytes: int = 4096  # The most that a thread's own buffers may take.
    warp_size: int = 32
    max_threads: int = 1024  # Of one block.
    shared_bytes: int = 48 << 10  # Of one block.
    shared_bytes_per_core: int = 64 << 10
    threads_per_core: int = 2048
    blocks_per_core: int = 32
    registers_per_core: int = 65536
    tensor_gflops: float = 0  # Peak 16-bit rate of the tensor cores; 0 for the card's usual one.
    watts: float = 0  # A GPU's power limit; 0 if it is unknown.

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kinds = {"str": (str,), "int": (int,), "float": (int, float)}[str(field.type)]
            if type(value) not in kinds:
                raise InputError(f"a target's {field.name} must be of type {field.type}: {value!r}")
            if isinstance(value, str) or (value == 0 and field.name in MAY_BE_ZERO):
                continue
            if not 0 < value < 2**62:
                raise InputError(f"a target's {field.name} must be positive, not {value}")
        if self.kind not in ("cpu", "cuda", "hip"):
            raise InputError(f"a target's kind must be cpu, cuda or hip, not {self.kind!r}")
        if self.is_gpu and self.warp_size not in (32, 64):
            raise InputError(f"a target's warp_size must be 32 or 64, not {self.warp_size}")
        if self.is_gpu:  # Compilers and our own tables know one spelling of an architecture.
            arch = self.arch.strip().lower()
            if self.kind == "cuda" and (found := CUDA_ARCH.fullmatch(arch)):
                arch = f"sm_{found[1]}{found[2]}"
            object.__setattr__(self, "arch", arch)

    @property
    def is_gpu(self) -> bool:
        """Whether its kind is cuda or hip."""
        return self.kind != "cpu"

    @property
    def has_mma(self) -> bool:
        """Whether it is sm_80 or later: it has the tensor cores that we use, and cp.async."""
        number = re.fullmatch(r"sm_([0-9]+)[af]?", self.arch)
        return self.kind == "cuda" and number is not None and int(number[1]) >= AMPERE

    def peak_gflops(self, dtype: str) -> float:
        """The peak rate of a matrix product of this type: on tensor cores, if we use them."""
        if not (self.has_mma and is_half(dtype)):
            return self.gflops
        is_professional = PROFESSIONAL_CARD.search(self.name.lower())
        of_card = PROFESSIONAL_TENSOR_FLOPS if is_professional else GEFORCE_TENSOR_FLOPS
        each_cycle = TENSOR_FLOPS.get(self.arch.rstrip("af"), of_card)
        return self.tensor_gflops or each_cycle * self.cores * self.ghz

    @property
    def key(self) -> str:
        """Times are compared only between records whose targets have one key."""
        return f"{self.kind}:{self.name}" + ("" if self.is_gpu else f":{self.cores}")

    def with_all_local_memory(self) -> Target:
        """As another tuner had the device. A GPU's `local_bytes` is only what is worth using."""
        return replace(self, local_bytes=GPU_LOCAL_BYTES) if self.is_gpu else self

    def lanes(self, dtype: str) -> int:
        """The cells of this type in one vector: a power of two, as C's vector types need."""
        fitting = max(self.vector_bytes // BYTES[dtype], 1)
        return 1 << (fitting.bit_length() - 1)

    @cached_property
    def json(self) -> str:
        """Its fields, as records hold them."""
        given = {
            k: value for k, value in asdict(self).items() if value or k not in LEFT_OUT_IF_ZERO
        }
        return json.dumps(given, separators=(",", ":"))

    @staticmethod
    def from_fields(values: Any) -> Target:
        """From a dict of its fields."""
        try:
            return Target(**values)
        except TypeError as error:
            raise InputError(f"not a target: {str(error).partition('() ')[2] or error}") from None

    @staticmethod
    @lru_cache(maxsize=256)
    def from_json(text: str) -> Target:
        """The reverse of `json`."""
        return Target.from_fields(json.loads(text))
