"""The emulator over many sampled GPU candidates, and over logged schedules at small shapes."""

import argparse
import math
import sys
from concurrent.futures import ProcessPoolExecutor

import cinnpy
from cinnpy.space import Candidates
from tests.cases import everything

SMALLER = {"n": 3, "c": 5, "h": 13, "w": 11, "f": 7, "m": 37, "k": 21}
MOST_CELLS = 20_000  # Of the tile that one block computes or holds.


def shrunk(sketch):
    """The same trace on the same operator, with sizes that its tiles overshoot."""
    operator, _, text = sketch.name.partition(":")
    given = dict(item.split("=") for item in text.split(","))
    given |= {name: size for name, size in SMALLER.items() if name in given}
    if "shape" in given:
        given["shape"] = "x".join(
            str(min(int(n), 7 + 2 * d)) for d, n in enumerate(given["shape"].split("x"))
        )
    work = cinnpy.workload(
        f"{operator}:" + ",".join(f"{name}={value}" for name, value in given.items())
    )
    return cinnpy.Sketch(cinnpy.Schedule.from_json(work, sketch.schedule.json), sketch.target)


def logged(data, each):
    for sketch, rows, values in data.ok.candidates.groups():
        small = Candidates.from_matrix(shrunk(sketch), values)
        frame = cinnpy.extract_features(small, "hardware")
        quick = small[
            (frame["threads_per_block"] * frame["local_bytes"] / 4 < MOST_CELLS).to_numpy()
        ]
        yield from quick[:: max(len(rows) // each, 1)][:each]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", help="datasets of imported logs")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--each", type=int, default=1, help="records of each logged step list")
    options, works = parser.parse_args(), everything()
    each = math.ceil(options.count / len(works) / 4)
    groups = {
        "sampled": [
            c
            for w in works
            for gpu, n in (("h100", 3 * each), ("mi50", each))
            for c in cinnpy.search_space(w, gpu).sample(n, 1)
        ],
        "logged": [
            c for name in options.logs for c in logged(cinnpy.load_dataset(name), options.each)
        ],
    }
    faults = 0
    with ProcessPoolExecutor() as pool:
        for name, candidates in groups.items():
            found = [
                (c, f)
                for c, f in zip(
                    candidates, pool.map(cinnpy.emulate, candidates, chunksize=8), strict=True
                )
                if f
            ]
            print(
                f"{name}: {len(candidates)} candidates, {len(found)} wrong",
                *found,
                sep="\n",
                flush=True,
            )
            faults += len(found)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
