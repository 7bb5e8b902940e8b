"""Whole networks: from an ONNX file to fused workloads, and from their kernels to one function.

onnx_file -> tracing -> views -> layouts -> fusion -> packing -> graph -> network

It imports nothing itself, so that a saved network loads without the search.
"""
