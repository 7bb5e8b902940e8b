"""Units of time, as other people's files spell them."""

import re

from cinnpy.errors import InputError

UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}  # In seconds.
SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|mill?isec(?:ond)?s?",
    "us": "[uµμ]s|[uµμ]secs?|micros|microsec(?:ond)?s?",
    "ns": "ns|nsecs?|nanos|nanosec(?:ond)?s?",
}
ANY_UNIT = "|".join(SPELLINGS.values())


def check_unit(unit: str | None) -> None:
    """Refuse a `unit` option that is given and is not a key of UNITS."""
    if unit is not None and unit not in UNITS:
        raise InputError(f"the unit must be one of {', '.join(UNITS)}, not {unit!r}")


def unit_named(text: object) -> str | None:
    """Return the key of UNITS that a text such as "msec" or "(µs)" stands for, or None."""
    word = str(text).lower().strip("()[] ")
    return next((unit for unit, form in SPELLINGS.items() if re.fullmatch(form, word)), None)


def units_in(name: str) -> set[str]:
    """Return the units among the words of a name such as perf_ms, avgMs or "Time [ms]"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    # As in timems, but not in times, which is only a plural.
    parted = re.sub(r"(?:time|latency|duration)(?!s\b)", " ", parted.replace("_", " "))
    words = re.findall(r"[a-zµμ]+", parted)
    return {unit for unit in map(unit_named, words) if unit}
