"""Squared distances between two sets of points.

cinnpy tune distances:m=256,n=256,d=64 --plugin my_workload.py
"""

import cinnpy


@cinnpy.register_workload
def distances(m: int, n: int, d: int):
    p, q = cinnpy.placeholder((m, d), name="p"), cinnpy.placeholder((d, n), name="q")

    def element(i, j):
        return cinnpy.reduce("sum", [d], lambda k: (p[i, k] - q[k, j]) * (p[i, k] - q[k, j]))

    return [p, q], cinnpy.compute((m, n), element, name="distance")
