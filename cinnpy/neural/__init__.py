"""Cost models that read tensors of loops and accesses. They need PyTorch."""
