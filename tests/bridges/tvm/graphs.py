"""Workloads in the older spelling of TVM's JSON, built by hand, and the fixtures' lines."""

import base64
import json
import lzma
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures" / "metaschedule"
CPU = {"kind": "llvm", "num-cores": 2}


def lines_of(folder, part):
    """The JSON of each line. TVM 0.27 sampled these, and nothing was timed."""
    packed = (FIXTURES / folder / f"database_{part}.json.xz").read_bytes()
    return list(map(json.loads, lzma.decompress(packed).splitlines()))


def graph_of(line):
    return json.loads(base64.b64decode(line[1])[8:])


def workload_line(graph):
    text = json.dumps(graph).encode()
    return ["0", base64.b64encode(len(text).to_bytes(8, "little") + text).decode()]


def write_database(folder, workloads, records):
    folder.mkdir(exist_ok=True)
    for part, lines in (("workload", workloads), ("tuning_record", records)):
        text = "".join(f"{json.dumps(line)}\n" for line in lines)
        (folder / f"database_{part}.json").write_text(text)
    return folder


class Graph:
    """Each method adds a node, and returns its position."""

    def __init__(self):
        self.nodes = [{"type_key": ""}]

    def add(self, node):
        self.nodes.append(node)
        return len(self.nodes) - 1

    def node(self, kind, **fields):
        return self.add({"type_key": f"tir.{kind}", "attrs": {k: str(fields[k]) for k in fields}})

    def array(self, *items):
        return self.add({"type_key": "Array", "data": list(items)})

    def text(self, text):
        return self.add({"type_key": "runtime.String", "repr_str": text})

    def integer(self, value):
        return self.node("IntImm", dtype="int32", value=value)

    def buffer(self, name, length):
        shape = self.array(self.integer(length))
        return self.node("Buffer", name=self.text(name), dtype="float32", shape=shape)


def elementwise(formula, name="y", length=12):
    """y[i] = formula(graph, x[i])."""
    g = Graph()
    x, y = g.buffer("x", length), g.buffer(name, length)
    i, vi = (g.node("Var", name=g.text(each), dtype="int32") for each in ("i", "v_i"))
    value = formula(g, g.node("BufferLoad", buffer=x, indices=g.array(vi), dtype="float32"))
    span = g.node("Range", min=g.integer(0), extent=g.integer(length))
    block = g.node(
        "Block",
        name_hint=g.text(name),
        iter_vars=g.array(g.node("IterVar", var=vi, iter_type=0, dom=span)),
        reads=g.array(g.node("BufferRegion", buffer=x)),
        body=g.node("BufferStore", buffer=y, indices=g.array(vi), value=value),
    )
    use = g.node("BlockRealize", block=block, iter_values=g.array(i), predicate=g.integer(1))
    loop = g.node("For", loop_var=i, extent=g.integer(length), body=use)
    function = g.node("PrimFunc", params=g.array(x, y), body=loop)
    root = g.node("IRModule", functions=g.array(g.text("main"), function))
    return {"root": root, "nodes": g.nodes}


def squared(g, x):
    return g.node("Mul", a=x, b=x, dtype="float32")


def split_trace(outer=3, inner=4):
    return [
        [
            ["GetBlock", [], ["y", "main"], ["b0"]],
            ["GetLoops", ["b0"], [], ["l1"]],
            ["SamplePerfectTile", ["l1"], [2, 64], ["v2", "v3"]],
            ["Split", ["l1", "v2", "v3"], [1], ["l4", "l5"]],
            ["Vectorize", ["l5"], [], []],
        ],
        [[2, [outer, inner]]],
    ]


def record(trace=None, seconds=(0.001,), target=CPU, workload=0):
    """A made-up record: its time was never measured."""
    return [workload, [trace or split_trace(), seconds, target, None]]
