"""The types that `torch.autocast` chooses on a GPU. PyTorch's own turns itself off without one."""

import torch

IN_16_BITS = frozenset(
    """
    linear matmul mm bmm addmm baddbmm addbmm mv addmv einsum prelu scaled_dot_product_attention
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution lstm gru
    """.split()
)
IN_FLOAT32 = frozenset(
    """
    softmax log_softmax layer_norm group_norm norm linalg_vector_norm sum prod cumsum cumprod
    exp expm1 log log2 log10 log1p pow reciprocal rsqrt softplus logsumexp cosine_similarity cdist
    """.split()
)


def autocast_type(operator: str, half: torch.dtype) -> torch.dtype | None:
    """Return the type that an operator's inputs are cast to, or None if they stay as they are."""
    if operator in IN_16_BITS:
        return half
    return torch.float32 if operator in IN_FLOAT32 else None
