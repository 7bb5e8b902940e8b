"""The hardware-aware features of a whole program, from those of its kernels."""

import numpy as np

from cinnpy.features.cpu import cpu_features
from cinnpy.features.gpu.kernel import gpu_features
from cinnpy.features.walk import Column, Walk
from cinnpy.features.work import LAUNCH_SECONDS, flops_and_bytes

RESOURCES = ("compute", "issue", "shared", "l1", "l2", "memory", "latency")


def hardware_features(walk: Walk) -> dict[str, Column]:
    """Each candidate is described by its slowest kernel; the totals cover all of them."""
    target = walk.target
    kernels = [
        gpu_features(k, target, walk.size) if target.is_gpu else cpu_features(k, target)
        for k in walk.kernels
    ]
    times = [_seconds(kernel) + LAUNCH_SECONDS[target.is_gpu] for kernel in kernels]
    features, slowest = dict(kernels[0]), times[0]
    for kernel, time in zip(kernels[1:], times[1:], strict=True):
        features = {
            name: np.where(time > slowest, kernel[name], old) for name, old in features.items()
        }
        slowest = np.maximum(slowest, time)

    # Stored models were trained on this count, so it stays as it is.
    flops, moved = flops_and_bytes(walk.sketch.workload, with_casts=True)
    computing, moving = flops / (target.gflops * 1e9), moved / (target.gbps * 1e9)
    bound = max(computing, moving) + LAUNCH_SECONDS[target.is_gpu]
    for name in RESOURCES:
        seconds = features.pop(f"{name}_seconds", 0.0)
        features |= {f"{name}_over_bound": seconds / bound, f"{name}_share": seconds / slowest}
    for name in ("global_traffic", "shared_traffic", "memory_traffic"):
        features[name] = sum(kernel.get(name, 0.0) for kernel in kernels)
    if target.is_gpu:
        features["mma_instructions"] = sum(kernel["mma_instructions"] for kernel in kernels)
    return features | {
        "kernels": float(len(kernels)),
        "slowest_kernel_share": slowest / sum(times),
        "estimated_seconds": sum(times),
        "estimate_over_bound": sum(times) / bound,
        "bound_seconds": bound,
        "compute_intensity": computing / moving,
        "device_balance": target.gflops / target.gbps,
        "warp_size": float(target.warp_size * target.is_gpu),
        "l1_capacity": float(target.l1_bytes),
    }


def _seconds(kernel: dict[str, Column]) -> Column:
    """Resources overlap, but not perfectly: between the slowest one's time and the sum of all."""
    if "seconds" in kernel:  # Tensor cores have a formula of their own.
        return kernel.pop("seconds")
    return np.sqrt(sum(kernel.get(f"{name}_seconds", 0.0) ** 2 for name in RESOURCES))
