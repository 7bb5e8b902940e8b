"""Math functions on float32 vectors, as C source: libm's would be called lane by lane.

The printer fills in $name, the vector type $V, its integer twin $I, and the helpers $min and $max.
"""

from collections.abc import Sequence
from string import Template

EXP = """\
// exp(x) = 2^n exp(r) for a small r. Two factors make 2^n, so that it may overflow or vanish.
static inline $V $name($V x) {
  x = $min($max(x, ($V){0} - 104.0f), ($V){0} + 89.0f);
  // Adding 1.5 * 2^23 leaves n in the last bits. 254 is the biases of the two factors' exponents.
  const $V shifted = x * 1.44269504f + (12582912.0f + 254), n = shifted - (12582912.0f + 254);
  const $V r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const $V tail = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
  const $I both = ($I)shifted & 511, half = both >> 1;
  // A product that underflows is slow, and a masked softmax is full of them. A factor 0 is not.
  const $I last = ((both - half) << 23) & ($I)(x > -104.0f);
  return (1 + r * (1 + r * (0.5f + r * tail))) * ($V)(half << 23) * ($V)last;
}"""
SATURATING = """\
// x P(x^2) / Q(x^2), within 4e-7 of $function(x) in relative terms.
static inline $V $name($V x) {
  const $V one = ($V){0} + 1.0f;
  x = $min($max(x, one * -$limit), one * $limit);
  const $V s = x * x;
  const $V p = $top;
  const $V q = $bottom;
  return $min($max(x * p / q, -one), one);
}"""


def _saturating(function: str, limit: float, top: Sequence[float], bottom: Sequence[float]) -> str:
    """An odd function that has rounded to 1 at `limit`. The coefficients are minimax fits."""
    return Template(SATURATING).safe_substitute(
        function=function, limit=f"{limit}f", top=_horner(top), bottom=_horner(bottom)
    )


def _horner(coefficients: Sequence[float]) -> str:
    first, *rest = coefficients
    if len(rest) == 1:
        return f"{first}f + s * {rest[0]}f"
    return f"{first}f + s * ({_horner(rest)})"


VECTOR_MATH = {
    "exp": EXP,
    "erf": _saturating(
        "erf",
        4.5,
        (1.1283791, 0.19354501, 0.05310174, 3.883343e-3, 2.8456605e-4, 1.9867848e-6),
        (1.0, 0.50485736, 0.115349986, 0.015207249, 1.1855712e-3, 3.742021e-5),
    ),
    "tanh": _saturating(
        "tanh",
        10.0,
        (1.0, 0.1338103, 3.4955922e-3, 2.0609143e-5, 1.3354737e-8),
        (1.0, 0.46714345, 0.025876997, 3.285641e-4, 7.776591e-7),
    ),
}
