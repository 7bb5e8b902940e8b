"""Eager PyTorch's latency on a GPU that need not be there. Only `estimates` imports without it.

stand_ins -> tracing -> operators -> estimates
"""
