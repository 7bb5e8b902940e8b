import cinnpy
from cinnpy import Candidate, Knob, Schedule, Sketch


def product(rows):
    s = Schedule.of(cinnpy.workload("matmul:m=64,n=32,k=16")).split("c.i", [Knob("rows")])
    s = s.bind("c.i.0", "blockIdx.x").bind("c.i.1", "threadIdx.x")
    return Candidate(Sketch(s, cinnpy.get_target("v100")), (rows,))


def test_each_loop_has_its_length_binding_and_counts():
    frame = cinnpy.loop_nest(product(8)).to_frame()
    loops = frame[frame["length"] != ""].assign(loop=lambda f: f["loop"].str.strip())
    assert loops[["loop", "binding", "length", "float", "reads", "writes"]].to_numpy().tolist() == [
        ["for c.i.0", "blockIdx.x", "8", "", "", ""],
        ["for c.i.1", "threadIdx.x", "8", "", "", ""],
        ["for c.j", "", "32", "", "", "1"],
        ["for c.k", "", "16", "2", "3", "1"],
    ]
    assert "c.i.1" not in repr(cinnpy.loop_nest(product(1)))


def test_two_nests_mark_only_what_differs():
    page = cinnpy.explain(product(8), product(32))._repr_html_()
    nests = page.partition("</details>")[0].split("<div")
    marked = [line.partition(">")[2].split()[1] for line in nests if "background" in line]
    assert marked == ["c.i.0", "c.i.1"] * 2


def test_a_users_names_stay_text():
    work = cinnpy.define(
        "<b>", [x := cinnpy.placeholder((4,))], cinnpy.compute((4,), lambda i: x[i])
    )
    nest = cinnpy.loop_nest(Candidate(Sketch(Schedule.of(work), cinnpy.get_target("cpu"))))
    assert "<b>" not in nest._repr_html_()
