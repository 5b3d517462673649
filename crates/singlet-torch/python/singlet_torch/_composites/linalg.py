"""Linear algebra. Small matrices are factored and solved a column at a time, and large ones go to LAPACK."""

import functools

import torch
from torch import Tensor

from .table import defines, require

_MAX_SIZE = 32
# Linear attention, as in Qwen3-Next, solves a triangle for each chunk of 64 tokens.
_MAX_TRIANGLE = 128
# With a norm of at most 2, the terms of the exponential's series after these are lost in f32.
_TAYLOR_TERMS = 15
# Each squaring doubles the rounding error. After more, small elements would no longer have PyTorch's first four digits.
_MAX_SQUARINGS = 3


def _require_small(*matrices: Tensor, limit: int = _MAX_SIZE) -> None:
    for matrix in matrices:
        require(matrix.dtype == matrices[0].dtype and matrix.dtype in (torch.float32, torch.float64))
        require(matrix.dim() >= 2)
    require(max(matrices[0].shape[-2:]) <= limit)


def _size_of_square(matrix: Tensor) -> int:
    require(matrix.size(-2) == matrix.size(-1))
    return matrix.size(-1)


def _first_failure(failures: Tensor) -> Tensor:
    """LAPACK's `info`: the position of the first failure along the last axis, counted from 1, or else 0."""
    return torch.nn.functional.pad(failures.int(), (1, 0)).argmax(-1).int()


@defines("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT.contiguous()
    _require_small(a, b, limit=_MAX_TRIANGLE)
    size = _size_of_square(a)
    require(b.size(-2) == size)
    if size > _MAX_SIZE:
        return _solve_by_halves(a, b, upper, unitriangular)
    x = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1).clone()
    rows = torch.arange(size, device=a.device)[:, None]
    for row in reversed(range(size)) if upper else range(size):
        column, solved = a[..., row, None], x[..., row, None, :]
        solved = solved if unitriangular else solved / column[..., row, None, :]
        x = torch.where(rows == row, solved, torch.where(rows < row if upper else rows > row, x - column * solved, x))
    return x


def _solve_by_halves(a: Tensor, b: Tensor, upper: bool, unitriangular: bool) -> Tensor:
    """Solves the rows that depend on no others, and takes them out of the rest with one product."""
    solve = functools.partial(solve_triangular, upper=upper, unitriangular=unitriangular)
    top, bottom = slice(a.size(-1) // 2), slice(a.size(-1) // 2, None)
    first, second = (bottom, top) if upper else (top, bottom)
    known = solve(a[..., first, first], b[..., first, :])
    rest = solve(a[..., second, second], b[..., second, :] - a[..., second, first] @ known)
    return torch.cat([rest, known] if upper else [known, rest], -2)


@defines("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


@defines("linalg_cholesky_ex")
def cholesky_ex(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    _require_small(a)
    size, rest = _size_of_square(a), a.mT if upper else a
    columns = torch.arange(size, device=a.device)
    for step in range(size):
        column = rest[..., step, None] / rest[..., step, step, None, None].sqrt()
        rest = torch.where(columns == step, column, torch.where(columns > step, rest - column * column.mT, rest))
    info = _first_failure(~(rest.diagonal(dim1=-2, dim2=-1) > 0))
    require(not (check_errors and info.any()))
    return rest.tril().mT if upper else rest.tril(), info


@defines("cholesky")
def cholesky(a: Tensor, upper: bool = False) -> Tensor:
    return cholesky_ex(a, upper=upper, check_errors=True)[0]


@defines("_cholesky_solve_helper")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, upper=False), upper=True)


@defines("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(_identity(factor), factor, upper)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.size(-1), dtype=like.dtype, device=like.device)


def _with_rows_swapped(matrix: Tensor, row: int, others: Tensor) -> Tensor:
    """Swaps a row with the one that `others`, of the shape `[.., 1]`, names in each matrix."""
    rows = torch.arange(matrix.size(-2), device=matrix.device)
    sources = torch.where(rows == row, others, torch.where(rows == others, row, rows))
    return matrix.gather(-2, sources[..., None].expand(matrix.shape))


@defines("linalg_lu_factor_ex")
def lu_factor_ex(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    _require_small(a)
    require(pivot)
    rows, columns = torch.arange(a.size(-2), device=a.device)[:, None], torch.arange(a.size(-1), device=a.device)
    pivots = [a.new_zeros((*a.shape[:-2], 0), dtype=torch.long)]
    for step in range(min(a.shape[-2:])):
        pivots.append(a[..., step:, step].abs().argmax(-1, True) + step)
        a = _with_rows_swapped(a, step, pivots[-1])
        row, corner = a[..., step, None, :], a[..., step, step, None, None]
        factors = a[..., step, None] / torch.where(corner == 0, 1, corner)
        eliminated = torch.where(columns == step, factors, a - factors * row)
        a = torch.where((rows > step) & (columns >= step), eliminated, a)
    info = _first_failure(a.diagonal(dim1=-2, dim2=-1) == 0)
    require(not (check_errors and info.any()))
    return a.clone(), torch.cat(pivots, -1).add(1).int(), info


def _permutation(lu: Tensor, pivots: Tensor) -> Tensor:
    _require_small(lu)
    require(pivots.shape == (*lu.shape[:-2], min(lu.shape[-2:])))
    swapped = _identity(lu.mT).expand(*lu.shape[:-2], -1, -1)
    for step in range(pivots.size(-1)):
        swapped = _with_rows_swapped(swapped, step, pivots[..., step, None].long() - 1)
    return swapped.mT.contiguous()


@defines("lu_unpack")
def lu_unpack(lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> tuple[Tensor, ...]:
    size = min(lu.shape[-2:])
    lower = lu[..., :size].tril(-1) + _identity(lu.mT)[:, :size]
    factors = (lower, lu[..., :size, :].triu()) if unpack_data else (lu.new_empty(0), lu.new_empty(0))
    return _permutation(lu, pivots) if unpack_pivots else lu.new_empty(0), *factors


@defines("linalg_lu")
def lu(a: Tensor, *, pivot: bool = True) -> tuple[Tensor, ...]:
    return lu_unpack(*lu_factor_ex(a, pivot=pivot)[:2])


@defines("linalg_lu_solve")
def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    if not left:
        return lu_solve(lu, pivots, b.mT, adjoint=not adjoint).mT.contiguous()
    permutation = _permutation(lu, pivots)
    if adjoint:
        partly = solve_triangular(lu.mT, b, upper=False)
        return permutation @ solve_triangular(lu.mT, partly, upper=True, unitriangular=True)
    return solve_triangular(lu, solve_triangular(lu, permutation.mT @ b, upper=False, unitriangular=True), upper=True)


@defines("_linalg_solve_ex")
def solve_ex(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    factors, pivots, info = lu_factor_ex(a, check_errors=check_errors)
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    require(left or not is_vector)
    x = lu_solve(factors, pivots, b[..., None] if is_vector else b, left=left)
    return x.squeeze(-1) if is_vector else x, factors, pivots, info


@defines("linalg_inv_ex")
def inv_ex(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factors, pivots, info = lu_factor_ex(a, check_errors=check_errors)
    return lu_solve(factors, pivots, _identity(a)), info


@functools.cache
def _determinants_factor_the_transpose() -> bool:
    """Whether this PyTorch's kernels do so for a row-major matrix. Its gradients then expect those factors."""
    return bool(torch._linalg_det(torch.tensor([[4.0, 2.0], [0.0, 1.0]], device="cpu"))[1][0, 1] == 0)


def _determinant_parts(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Numbers whose product is the determinant, with the factors and the pivots that they come from."""
    factors, pivots, _ = lu_factor_ex(a.mT if a.is_contiguous() and _determinants_factor_the_transpose() else a)
    is_swapped = pivots != torch.arange(1, _size_of_square(a) + 1, device=a.device)
    diagonal = factors.diagonal(dim1=-2, dim2=-1)
    return torch.where(is_swapped, -diagonal, diagonal), factors, pivots


@defines("_linalg_det")
def det(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    parts, factors, pivots = _determinant_parts(a)
    return parts.prod(-1), factors, pivots


@defines("_linalg_slogdet")
def slogdet(a: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    parts, factors, pivots = _determinant_parts(a)
    return parts.sign().prod(-1), parts.abs().log().sum(-1), factors, pivots


def _reflected(matrix: Tensor, reflectors: Tensor, scales: Tensor, step: int) -> Tensor:
    """Applies the Householder reflection that LAPACK keeps below the diagonal in column `step`."""
    rows = torch.arange(reflectors.size(-2), device=matrix.device)[:, None]
    normal = torch.where(rows > step, reflectors[..., step, None], rows == step)
    return matrix - scales[..., None] * normal * (normal * matrix).sum(-2, True)


@defines("geqrf")
def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    _require_small(a)
    rows, columns = torch.arange(a.size(-2), device=a.device)[:, None], torch.arange(a.size(-1), device=a.device)
    scales = [a.new_zeros((*a.shape[:-2], 0))]
    for step in range(min(a.shape[-2:])):
        corner, below = a[..., step, step, None, None], torch.where(rows > step, a[..., step, None], 0)
        # Dividing by the largest keeps the squares from overflowing and from vanishing.
        largest = below.abs().amax(-2, True)
        length = torch.hypot(corner, largest * torch.linalg.vector_norm(below / largest, 2, -2, True))
        diagonal = torch.where(largest == 0, corner, -length.copysign(corner))
        scales.append(torch.where(largest == 0, 0, 1 - corner / diagonal)[..., 0])
        column = torch.where(rows == step, diagonal, torch.where(largest == 0, 0, below / (corner - diagonal)))
        a = torch.where((columns == step) & (rows >= step), column, a)
        a = torch.where(columns > step, _reflected(a, a, scales[-1], step), a)
    return a.clone(), torch.cat(scales, -1)


def _orthogonal_factor(reflectors: Tensor, scales: Tensor, columns: int) -> Tensor:
    _require_small(reflectors)
    require(scales.dtype == reflectors.dtype and scales.shape[:-1] == reflectors.shape[:-2])
    require(scales.size(-1) <= min(reflectors.shape[-2:]) and columns <= reflectors.size(-2))
    q = _identity(reflectors.mT)[:, :columns].expand(*reflectors.shape[:-2], -1, -1).clone()
    for step in reversed(range(scales.size(-1))):
        q = _reflected(q, reflectors, scales[..., step, None], step)
    return q


@defines("linalg_householder_product")
def householder_product(reflectors: Tensor, scales: Tensor) -> Tensor:
    return _orthogonal_factor(reflectors, scales, reflectors.size(-1))


@defines("ormqr")
def ormqr(reflectors: Tensor, scales: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    require(other.shape[:-2] == reflectors.shape[:-2] and other.dim() >= 2)
    q = _orthogonal_factor(reflectors, scales, reflectors.size(-2))
    q = q.mT if transpose else q
    return q @ other if left else other @ q


@defines("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    require(mode in ("reduced", "complete", "r"))
    factors, scales = geqrf(a)
    size = a.size(-2) if mode == "complete" else scales.size(-1)
    return a.new_empty(0) if mode == "r" else _orthogonal_factor(factors, scales, size), factors[..., :size, :].triu()


@defines("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    """By scaling and squaring, at any size, for a norm of up to 16."""
    require(a.dtype == torch.float32 and a.numel() and _size_of_square(a))
    halvings = a.abs().sum(-2, True).amax(-1, True).log2().ceil().sub(1).clamp(min=0)
    most = halvings.max().item()
    require(most <= _MAX_SQUARINGS)
    small = a / halvings.exp2()
    power = identity = _identity(a)
    for term in range(_TAYLOR_TERMS, 0, -1):
        power = identity + small @ power / term
    for done in range(int(most)):
        power = torch.where(halvings > done, power @ power, power)
    return power
