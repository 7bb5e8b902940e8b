"""Generated code, with all that is needed to call it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cinnpy.codegen.writing import write_export
from cinnpy.ir import nodes as ir
from cinnpy.ir.evaluate import Evaluator


@dataclass(frozen=True)
class Launch:
    """One GPU kernel. All of a program's kernels take the same arguments."""

    name: str
    grid: tuple[ir.Expr, ...]
    block: tuple[int, ...]
    shared_bytes: int

    def blocks(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(map(Evaluator(sizes), self.grid))


@dataclass(frozen=True)
class Generated:
    name: str
    source: str
    header: str
    wide_sizes: bool  # Dynamic sizes are passed as 64-bit integers, not as 32-bit ones.
    launches: tuple[Launch, ...] = ()

    @staticmethod
    def of(
        name: str,
        notes: Sequence[str],
        parts: Sequence[str],
        includes: str,
        declarations: Sequence[str],
        index_type: str,
        launches: Sequence[Launch] = (),
    ) -> Generated:
        comment = "\n".join(f"// {note}" for note in notes)
        guard = f"CINNPY_{name}_H"
        header = [
            f"{comment}\n#ifndef {guard}\n#define {guard}",
            includes,
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *declarations,
            "#ifdef __cplusplus\n}\n#endif\n#endif",
        ]
        source, header_text = (
            "\n\n".join(filter(None, x)) + "\n" for x in ([comment, *parts], header)
        )
        return Generated(name, source, header_text, index_type != "int", tuple(launches))

    def write(self, path: str | Path) -> None:
        """The source at `path`, and the header beside it with the suffix .h."""
        write_export(path, self.source, self.header)
