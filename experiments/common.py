"""What several experiments share."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from cinnpy.data.named import shipped_folder
from cinnpy.evaluation.provenance import measurements_digest

PEER = Path(__file__).with_name("tvm_peer.py")


def markdown(frame, digits=3):
    """Print a data frame as a Markdown table."""
    frame = frame.reset_index()
    cells = frame.map(
        lambda value: f"{value:.{digits}f}" if isinstance(value, float) else str(value)
    ).mask(frame.isna(), "")
    for row in (map(str, frame.columns), ["---"] * frame.shape[1], *cells.to_numpy()):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def progress(text):
    sys.stderr.write(f"{text}\n")


def tvm(python, *arguments):
    """The result of a command of tvm_peer.py, run by the Python that has TVM."""
    done = subprocess.run([python, PEER, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def ship(data, name):
    """Save a dataset among those that ship, packed more tightly than is worth a user's wait."""
    file = shipped_folder() / f"{name}.parquet"
    data.save(file)
    table, counters = pq.read_table(file), ("line", "trial")
    pq.write_table(
        table,
        file,
        compression="zstd",
        compression_level=19,
        use_dictionary=[
            *(n for n in table.column_names if n not in counters),
            "knobs.list.element",
        ],
        column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
    )
    print(f"{file.name}: {file.stat().st_size / 1e6:.1f} MB, digest {measurements_digest(data)}")
