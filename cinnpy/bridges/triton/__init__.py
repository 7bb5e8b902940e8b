"""Matmul tile configs as Triton and CUTLASS write them: measured sweeps, and estimates."""
