"""The operations whose C operators do not mean what NumPy's do, as small functions.

In C, signed overflow, a zero divisor and a long shift are undefined, division rounds towards zero,
and `fmax` drops a NaN. The printer fills in $T, the type; $U, its unsigned twin; $bits, its width;
and $f, which is "f" for float. Compilers inline these, and fold the tests of a constant operand.
"""

from string import Template

from cinnpy.ir.dtypes import BYTES, is_float

SHORT_NAMES = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64", "bool": "i8"}
NAMES = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "//": "floor_div",
    "%": "floor_mod",
    "**": "power",
    "<<": "shift_left",
    ">>": "shift_right",
    "min": "min",
    "max": "max",
    "abs": "abs",
}
ON_INTEGERS = {
    "+": "return ($T)(($U)a + ($U)b);",
    "-": "return ($T)(($U)a - ($U)b);",
    "*": "return ($T)(($U)a * ($U)b);",
    "//": """
  if (b == 0 || b == -1) return ($T)(($U)a * ($U)b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
""",
    "%": """
  const $T rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
""",
    "**": """
  if (b < 0 && a != 1 && a != -1) return 0;
  $U result = 1, square = a;
  for ($U bits = b; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;
  return ($T)result;
""",
    "<<": "return ($U)b < $bits ? ($T)(($U)a << b) : 0;",
    ">>": "return a >> (($U)b < $bits ? b : $bits - 1);",
    "min": "return a > b ? b : a;",
    "max": "return a < b ? b : a;",
    "abs": "return a < 0 ? ($T)(0 - ($U)a) : a;",
}
ON_FLOATS = {
    "//": """
  const $T rest = fmod$f(a, b);
  if (b == 0) return a / b;
  return rint$f((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
""",
    "%": """
  const $T rest = fmod$f(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
""",
    "**": "return pow$f(a, b);",
    "min": "return (a > b) | (b != b) ? b : a;",
    "max": "return (a < b) | (b != b) ? b : a;",
}


def has_function(op: str, dtype: str) -> bool:
    """Whether this operation on data is a call of one of these functions."""
    return op in (ON_FLOATS if is_float(dtype) else ON_INTEGERS)


def function(op: str, dtype: str, c_type: str) -> tuple[str, str]:
    """The function's name, and its definition without a storage class."""
    name = f"{NAMES[op]}_{SHORT_NAMES[dtype]}"
    body = Template((ON_FLOATS if is_float(dtype) else ON_INTEGERS)[op]).substitute(
        T=c_type,
        U="unsigned long long" if dtype == "int64" else "unsigned",
        bits=8 * BYTES[dtype],
        f="f" if dtype == "float32" else "",
    )
    body = body if "\n" in body else f" {body} "
    parameters = f"{c_type} a" if op == "abs" else f"{c_type} a, {c_type} b"
    return name, f"{c_type} {name}({parameters}) {{{body}}}"
