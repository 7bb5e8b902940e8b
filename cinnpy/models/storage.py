"""A model's file. Loading one runs no code from it."""

import base64
import json
import zipfile
from collections.abc import Iterable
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

FORMAT = 3
TRUSTED_CLASSES = (  # By how their full names begin.
    *(
        "sklearn.",
        "xgboost.sklearn.",
        "xgboost.core.",
        "lightgbm.sklearn.",
        "lightgbm.basic.Booster",
    ),
    *("cinnpy.models.boosting.", "cinnpy.models.estimators.", "collections.OrderedDict"),
)
# The size of a value, by the marker of its type.
UBJSON_BYTES = {b"i": 1, b"U": 1, b"I": 2, b"l": 4, b"L": 8, b"d": 4, b"D": 8, b"C": 1}
UBJSON_BYTES |= {b"T": 0, b"F": 0, b"Z": 0}
trusted_types: set[str] = set()  # Classes of the user's own, which they have registered.


def arrays_as_text(arrays: Iterable[np.ndarray]) -> list[dict[str, Any]]:
    """Return JSON data with each array's shape, and its float32 cells in base64."""
    return [
        {"shape": each.shape, "cells": base64.b64encode(each.astype("<f4").tobytes()).decode()}
        for each in arrays
    ]


def arrays_from_text(data: list[dict[str, Any]]) -> list[np.ndarray]:
    """Return the arrays that `arrays_as_text` gave this data for."""
    arrays = [np.frombuffer(base64.b64decode(x["cells"]), "<f4").reshape(x["shape"]) for x in data]
    if not all(np.isfinite(each).all() for each in arrays):
        raise ValueError("a weight is not finite")
    return arrays


def _is_model(path: Path) -> bool:
    """Return whether `write` wrote the file. Nothing is loaded, so no plugin is needed."""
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


def write(path: str | Path, about: dict[str, Any], estimator: Any = None) -> None:
    """Write XGBoost's own format for our trees, and a skops archive for any other estimator."""
    about = about | {"format": FORMAT}
    # A subclass goes to skops, which keeps its class.
    if type(estimator) is XGBoostEstimator and hasattr(estimator, "booster_"):
        booster = estimator.booster_.copy()
        booster.set_attr(cinnpy=json.dumps(about | {"settings": estimator.get_params()}))
        data = bytes(booster.save_raw("ubj"))
    else:
        data = _as_skops(about, estimator)
    write_files(MODEL_FILE, {path: data})


def read(path: str | Path) -> tuple[dict[str, Any], Any]:
    """Return the description and the estimator that `write` was given."""
    data = read_document(path)
    try:
        if data.startswith(b"PK"):
            about, estimator = _from_skops(data, path)
        else:
            estimator = XGBoostEstimator()
            estimator.booster_ = _trees_from(data)
            about = json.loads(estimator.booster_.attr("cinnpy") or "{}")
        check_version(path, "model", about.get("format"), FORMAT)
        if "settings" in about:
            estimator.set_params(**about["settings"])
        return about, estimator
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        is_xgboosts = isinstance(error, xgboost.core.XGBoostError)
        cause = "XGBoost cannot read it" if is_xgboosts else cause_of(error)
        raise InputError(f"{path} is not a cinnpy model: {cause}") from None


def trees_as_text(trees: xgboost.Booster) -> str:
    """Return the trees' UBJSON in base64."""
    return base64.b64encode(trees.save_raw("ubj")).decode()


def trees_from_text(text: str) -> xgboost.Booster:
    """Return the trees that `trees_as_text` gave this text for."""
    return _trees_from(base64.b64decode(text))


def _trees_from(data: bytes) -> xgboost.Booster:
    # XGBoost's reader trusts the lengths in the file, so it sees only what parses as UBJSON.
    _check_ubjson(data)
    return xgboost.Booster(model_file=bytearray(data))


def _check_ubjson(data: bytes) -> None:
    stream = BytesIO(data)

    def take(count: int) -> bytes:
        if not 0 <= count <= len(data) - stream.tell():
            raise ValueError("it is cut short")
        return stream.read(count)

    def length(marker: bytes) -> int:
        return int.from_bytes(take(UBJSON_BYTES[marker]), signed=True)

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
            take(count * UBJSON_BYTES[kind] if kind else 0)
        else:
            take(length(take(1)) if marker == b"S" else UBJSON_BYTES[marker])

    try:
        skip(take(1) if data.startswith(b"{") else b"", 0)
    except KeyError:
        raise ValueError(
            "it is neither UBJSON nor a skops archive. If a plugin saved it, load that"
        ) from None


def _as_skops(about: dict[str, Any], estimator: Any) -> bytes:
    """Return the archive, once it has been seen to load."""
    import skops.io

    content = {"about": json.dumps(about), "estimator": estimator}
    try:
        data = skops.io.dumps(content, compression=zipfile.ZIP_DEFLATED)
        _from_skops(data, "it")
    except Exception as error:  # An estimator's own code may run, and raise anything.
        raise InputError(
            f"the model was not saved, since it would not load: {cause_of(error)}"
        ) from error
    return data


def _from_skops(data: bytes, path: str | Path) -> tuple[dict[str, Any], Any]:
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
    return name.startswith(TRUSTED_CLASSES) and name.rpartition(".")[2].lstrip("_")[:1].isupper()
