"""The PTX instructions that CUDA C++ has no function for, each as a small function of our own."""

from collections.abc import Sequence
from string import Template

from cinnpy.ir.swizzle import Swizzle

MMA = """\
// One lane's part in sums[16, 8] += left[16, 16] * right[16, 8].
__device__ inline void $name(
    float& c0, float& c1, float& c2, float& c3, int a0, int a1, int a2, int a3, int b0, int b1) {
  asm volatile("$opcode "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}"""
LDMATRIX_X2 = """\
// A warp loads 2 tiles of 8 x 8. Each of its first 16 lanes points at one row.
__device__ inline void $name(int& r0, int& r1, const void* row, int offset) {
  const unsigned address = (unsigned)__cvta_generic_to_shared(row) + offset;
  asm volatile("$opcode {%0, %1}, [%2];"
      : "=r"(r0), "=r"(r1) : "r"(address) : "memory");
}"""
LDMATRIX_X4 = """\
// A warp loads 4 tiles of 8 x 8. Each lane points at one row.
__device__ inline void $name(
    int& r0, int& r1, int& r2, int& r3, const void* row, int offset) {
  const unsigned address = (unsigned)__cvta_generic_to_shared(row) + offset;
  asm volatile("$opcode {%0, %1, %2, %3}, [%4];"
      : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(address) : "memory");
}"""
COPY = """\
// Starts to copy $bytes bytes. Unless `is_inside`, it reads nothing and writes zeros.
__device__ inline void $name(void* to, const void* from, bool is_inside) {
  const unsigned address = __cvta_generic_to_shared(to), bytes_read = is_inside ? $bytes : 0;
  asm volatile("$opcode [%0], [%1], $bytes, %2;"
      :: "r"(address), "l"(from), "r"(bytes_read) : "memory");
}"""
COMMIT = """\
// The copies that this thread has started since the last commit become a group.
__device__ inline void $name() { asm volatile("$opcode;" ::: "memory"); }"""
WAIT = """\
// Waits for all but the last $groups of this thread's groups.
__device__ inline void $name() { asm volatile("$opcode $groups;" ::: "memory"); }"""


def call(opcode: str, operands: Sequence[str]) -> tuple[str, str, Sequence[str]]:
    """The name of an instruction's function, its definition, and the arguments to call it with."""

    def function(name: str, text: str, **numbers: str) -> tuple[str, str]:
        return _in_namespace(name, Template(text).substitute(numbers, name=name, opcode=opcode))

    match opcode.split("."):
        case ["mma", *_, factor, _]:
            return *function(f"mma_{factor}", MMA), operands
        case ["ldmatrix", _, _, _, *shape, _, _]:
            text = LDMATRIX_X4 if "x4" in shape else LDMATRIX_X2
            *registers, row, offset = operands
            return *function("_".join(["ldmatrix", *shape]), text), [*registers, f"&{row}", offset]
        case [_, _, "commit_group"]:
            return *function("commit", COMMIT), []
        case [_, _, "wait_group"]:
            return *function(f"wait_{operands[0]}", WAIT, groups=operands[0]), []
    target, source, size, is_inside = operands
    return *function(f"copy_{size}", COPY, bytes=size), [f"&{target}", f"&{source}", is_inside]


def swizzle_function(swizzle: Swizzle) -> tuple[str, str]:
    """Its name and its definition."""
    name = f"swizzle_{swizzle.shift}_{swizzle.mask}"
    return _in_namespace(
        name, f"__device__ inline int {name}(int address) {{ return {swizzle.in_c}; }}"
    )


def _in_namespace(name: str, definition: str) -> tuple[str, str]:
    """There, no tensor's name can hide it."""
    return f"tiles::{name}", f"namespace tiles {{\n{definition}\n}}"
