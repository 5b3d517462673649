"""`torch.autocast("singlet")`, which casts the ops that CUDA's does, and a few more."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from ._dispatcher import Op, find_all, is_ours, map_tensors, register, register_for_every_op, tensors_in

_KEY = "AutocastPrivateUse1"
_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)

# The work is in the multiplications, and the sums are in f32 anyway.
_IN_HALF = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul einsum linalg_multi_dot linalg_vecdot linear matmul mm mv prelu
    _convolution conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding conv_tbc convolution
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input
    gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
# Their results, or the sums behind them, outgrow a half type.
_IN_FULL = """
    acos asin cosh erfinv exp expm1 log log10 log1p log2 reciprocal rsqrt sinh softplus tan
    pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor
    cumprod cumsum logsumexp prod prod.dim_int sum sum.dim_IntList log_softmax.int softmax.int
    cdist cosine_similarity dist frobenius_norm.dim nuclear_norm nuclear_norm.dim pdist renorm
    linalg_matrix_norm linalg_vector_norm norm.Scalar norm.ScalarOpt_dim group_norm layer_norm rms_norm
    binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss huber_loss kl_div
    l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d poisson_nll_loss
    cross_entropy_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d
    upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
# They have no kernel for bf16. CUDA's autocast lets them fail, and the CPU's widens their operands.
_IN_FULL += """
    fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_rfft fft_rfft2 fft_rfftn fft_irfft fft_irfft2 fft_irfftn
    fft_hfft fft_ihfft stft stft.center polar quantile quantile.scalar nanquantile nanquantile.scalar
    cholesky_inverse cholesky_solve inverse pinverse linalg_cholesky linalg_cholesky_ex linalg_eig linalg_eigh
    linalg_eigvals linalg_eigvalsh linalg_inv linalg_inv_ex linalg_lstsq linalg_qr linalg_solve
    linalg_svd linalg_svdvals
"""
# Their operands must have one dtype.
_IN_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"


def register_casts() -> None:
    register_for_every_op(torch.library.fallthrough_kernel, _KEY)
    policies: dict[str, Callable[[Any], torch.dtype]] = {_IN_HALF: _half, _IN_FULL: _full, _IN_WIDEST: _widest}
    for names, policy in policies.items():
        for op in find_all(names.split()):
            register(op, functools.partial(_run, op, policy), _KEY)


def widen(op: Op, library: torch.library.Library) -> None:
    """Has autocast run another package's op in f32."""
    library.impl(op, functools.partial(_run, op, _full), _KEY)


def suspended() -> contextlib.AbstractContextManager[Any]:
    """A context in which autocast leaves every op as it is."""
    return torch._C._ExcludeDispatchKeyGuard(_KEYS)


def _is_cast(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.float32, torch.float16, torch.bfloat16) and is_ours(tensor)


def _half(arguments: Any) -> torch.dtype:
    return torch.get_autocast_dtype("singlet")


def _full(arguments: Any) -> torch.dtype:
    return torch.float32


def _widest(arguments: Any) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in tensors_in(arguments) if _is_cast(tensor)}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _run(op: Op, policy: Callable[[Any], torch.dtype], *arguments: Any, **keywords: Any) -> Any:
    with suspended():
        if keywords.get("dtype") is None:
            dtype = policy(arguments)
            arguments = map_tensors(lambda tensor: tensor.to(dtype) if _is_cast(tensor) else tensor, arguments)
        return op(*arguments, **keywords)
