"""A model's file. Loading one runs no code from it."""

import base64
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from cinnpy.errors import InputError
from cinnpy.files import (
    JSON_COST,
    MOST_DOCUMENT_BYTES,
    FileKind,
    cause_of,
    check_expansion,
    check_version,
    read_document,
    start_of,
    write_files,
)
from cinnpy.models.boosting import XGBoostEstimator

FORMAT = 2
TRUSTED_MODULES = ("sklearn.", "xgboost.sklearn.", "xgboost.core.", "cinnpy.models.boosting.")
trusted_types: set[str] = set()  # Classes of the user's own, which they have registered.


@dataclass(frozen=True)
class Saved:
    about: dict[str, Any]
    estimator: Any
    clock: XGBoostEstimator | None


def arrays_as_text(arrays: Iterable[np.ndarray]) -> list[dict[str, Any]]:
    """As JSON data: each one's shape, and its float32 cells in base64."""
    return [
        {"shape": each.shape, "cells": base64.b64encode(each.astype("<f4").tobytes()).decode()}
        for each in arrays
    ]


def arrays_from_text(data: list[dict[str, Any]]) -> list[np.ndarray]:
    """The reverse of `arrays_as_text`."""
    arrays = [np.frombuffer(base64.b64decode(x["cells"]), "<f4").reshape(x["shape"]) for x in data]
    if not all(np.isfinite(each).all() for each in arrays):
        raise ValueError("a weight is not finite")
    return arrays


def _is_model(path: Path) -> bool:
    """Whether `write` wrote it. Nothing is loaded, so the model's plugin need not be at hand."""
    start = start_of(path)
    if not start.startswith(b"PK"):
        # XGBoost puts a model's attributes first, and ours is among them.
        return start.startswith(b"{L") and b"cinnpy" in start
    try:
        with zipfile.ZipFile(BytesIO(read_document(path))).open("schema.json") as schema:
            return "about" in json.loads(schema.read(MOST_DOCUMENT_BYTES))["content"]
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile):
        return False


MODEL_FILE = FileKind("model", _is_model, is_packed=True)


def write(path: str | Path, saved: Saved) -> None:
    """XGBoost's own format for its trees, and a skops archive for any other estimator."""
    about = saved.about | {"format": FORMAT}
    if saved.clock is not None:
        about["clock"] = base64.b64encode(saved.clock.booster_.save_raw("ubj")).decode()
    if type(saved.estimator) is XGBoostEstimator and hasattr(saved.estimator, "booster_"):
        booster = saved.estimator.booster_.copy()
        booster.set_attr(cinnpy=json.dumps(about | {"settings": saved.estimator.get_params()}))
        data = bytes(booster.save_raw("ubj"))
    else:
        import skops.io

        data = skops.io.dumps(
            {"about": json.dumps(about), "estimator": saved.estimator},
            compression=zipfile.ZIP_DEFLATED,
        )
    write_files(MODEL_FILE, {path: data})


def read(path: str | Path) -> Saved:
    data = read_document(path)
    try:
        if data.startswith(b"PK"):
            about, estimator = _read_skops(data, path)
        else:
            estimator = _estimator(data)
            about = json.loads(estimator.booster_.attr("cinnpy") or "{}")
        check_version(path, "model", about.get("format"), FORMAT)
        if "settings" in about:
            estimator.set_params(**about["settings"])
        return Saved(
            about,
            estimator,
            _estimator(base64.b64decode(about["clock"])) if "clock" in about else None,
        )
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        cause = (
            "XGBoost cannot read it"
            if isinstance(error, xgboost.core.XGBoostError)
            else cause_of(error)
        )
        raise InputError(f"{path} is not a cinnpy model: {cause}") from None


def _estimator(data: bytes) -> XGBoostEstimator:
    # XGBoost's reader trusts the lengths in the file, so it sees only what parses as UBJSON.
    _check_ubjson(data)
    estimator = XGBoostEstimator()
    estimator.booster_ = xgboost.Booster(model_file=bytearray(data))
    return estimator


_WIDTHS = {
    b"i": 1,
    b"U": 1,
    b"I": 2,
    b"l": 4,
    b"L": 8,
    b"d": 4,
    b"D": 8,
    b"C": 1,
    b"T": 0,
    b"F": 0,
    b"Z": 0,
}


def _check_ubjson(data: bytes) -> None:
    stream = BytesIO(data)

    def take(count: int) -> bytes:
        if not 0 <= count <= len(data) - stream.tell():
            raise ValueError("it is cut short")
        return stream.read(count)

    def length(marker: bytes) -> int:
        return int.from_bytes(take(_WIDTHS[marker]), signed=True)

    def skip(marker: bytes, depth: int) -> None:
        if marker == b"{" and depth < 32:
            while (marker := take(1)) != b"}":
                take(length(marker))
                skip(take(1), depth + 1)
        elif marker == b"[" and depth < 32:
            kind = take(2)[:1] if take(1) == b"$" else None
            count = length(take(1))
            for _ in range(0 if kind else count):
                skip(take(1), depth + 1)
            take(count * _WIDTHS[kind] if kind else 0)
        else:
            take(length(take(1)) if marker == b"S" else _WIDTHS[marker])

    try:
        skip(take(1) if data.startswith(b"{") else b"", 0)
    except KeyError:
        raise ValueError(
            "it is neither UBJSON nor a skops archive. If a plugin saved it, load that"
        ) from None


def _read_skops(data: bytes, path: str | Path) -> tuple[dict[str, Any], Any]:
    import skops.io

    archive = zipfile.ZipFile(BytesIO(data))
    members = archive.infolist()
    # Python's other decompressors do not stop at the size that a member states.
    if any(x.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for x in members):
        raise ValueError("its zip must be uncompressed or deflated")
    memory = JSON_COST.each_byte * sum(member.file_size for member in members)
    check_expansion(path, memory)
    check_expansion(path, memory + JSON_COST.of(archive.read("schema.json")))
    types = skops.io.get_untrusted_types(data=data)
    if strangers := [t for t in types if t not in trusted_types and not _is_library_class(t)]:
        raise InputError(
            f"{path} holds a {strangers[0]}; to trust it, load the code "
            "that calls register_estimator on it"
        )
    content = skops.io.loads(data, trusted=types)
    return json.loads(content["about"]), content["estimator"]


def _is_library_class(name: str) -> bool:
    return name.startswith(TRUSTED_MODULES) and name.rpartition(".")[2].lstrip("_")[:1].isupper()
