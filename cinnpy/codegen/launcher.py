"""The host function that launches a program's GPU kernels on a stream.

CUDA's and HIP's runtimes differ only in their prefix, so `api` is "cuda" or "hip".
"""

from collections.abc import Iterator, Sequence

from cinnpy.codegen.generated import Launch
from cinnpy.codegen.printer import Printer, identifier, indent

SHARED_BYTES_UNASKED = 48 << 10  # A kernel gets more only if it is asked for beforehand.


def launcher_signature(printer: Printer, api: str) -> str:
    """The kernels' own parameters, and then the stream."""
    stream = identifier("stream", printer.top.names.values())
    parameters = ",\n    ".join([*printer.parameters(), f"{api}Stream_t {stream}"])
    signature = f"{api}Error_t {printer.name}_launch(\n    {parameters})"
    return signature.replace(f"* {printer.restrict} ", "* ")


def launcher(printer: Printer, api: str, launches: Sequence[Launch]) -> str:
    """The definition. NVRTC, HIPRTC and the emulator compile no host code, and skip it."""
    compiler = f"__{api.upper()}CC"
    lines = [
        f"#if defined({compiler}__) && !defined({compiler}_RTC__)",
        f"{launcher_signature(printer, api)} {{",
        *indent(_body(printer, api, launches)),
        "}",
        "#endif",
    ]
    return "\n".join(lines)


def _body(printer: Printer, api: str, launches: Sequence[Launch]) -> Iterator[str]:
    # Parameters are in lower case, so `Arguments` and `Error` cannot hide one.
    scope = printer.top
    parameters = list(scope.names.values())
    for size in printer.sizes:
        name = scope.names["size", size.name]
        yield f"if ({name} < {size.low} || {name} > {size.high}) return {api}ErrorInvalidValue;"
    yield f"void* Arguments[] = {{{', '.join(f'&{name}' for name in parameters)}}};"
    yield f"{api}Error_t Error;"
    stream = identifier("stream", parameters)
    for launch in launches:
        kernel, shared = f"(const void*)::{launch.name}", launch.shared_bytes
        grid = ", ".join(printer.expr(extent, scope) for extent in launch.grid)
        check = f"if (Error != {api}Success) return Error;"
        if shared > SHARED_BYTES_UNASKED:
            attribute = f"{api}FuncAttributeMaxDynamicSharedMemorySize"
            yield f"Error = {api}FuncSetAttribute({kernel}, {attribute}, {shared});"
            yield check
        yield f"Error = {api}LaunchKernel("
        yield f"    {kernel}, dim3({grid}), dim3{launch.block}, Arguments, {shared}, {stream});"
        yield check
    yield f"return {api}Success;"
