import pytest

import cinnpy
from cinnpy.features.work import flops_and_bytes


def test_networks():
    layers = [(cinnpy.workload(task.workload), task.weight) for task in cinnpy.network("resnet50")]
    assert sum(weight for work, weight in layers if "conv2d" in work.name) == 53
    products = (
        sum(weight * flops_and_bytes(work)[0] for work, weight in layers if "conv2d" in work.name)
        / 2
    )
    assert products == pytest.approx(4.09e9, rel=0.01)
    assert (
        sum(
            task.weight
            for task in cinnpy.network("bert_layer")
            if task.workload.startswith("matmul")
        )
        == 6
    )
