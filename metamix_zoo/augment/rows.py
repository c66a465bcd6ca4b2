"""Applying a function to some rows of a batch, with or without data-dependent shapes."""

from collections.abc import Callable

import torch
from torch import Tensor

_CACHED_VALUES = 1 << 19


def update_rows(
    chosen: Tensor, function: Callable[..., Tensor], rows: Tensor, *arguments: Tensor
) -> Tensor:
    """`rows`, with `function(rows, *arguments)` where `chosen`. May reuse the memory of `rows`.

    A GPU or a compiler computes every row, to keep shapes fixed. An eager CPU skips the rest.
    """
    if rows.device.type != "cpu" or torch.compiler.is_compiling():
        mask = chosen.view(-1, *[1] * (rows.dim() - 1))
        return torch.where(mask, function(rows, *arguments), rows)
    picked = chosen.nonzero()[:, 0]
    chunk = max(_CACHED_VALUES // rows[0].numel(), 1)
    for start in range(0, len(picked), chunk):
        part = picked[start : start + chunk]
        result = function(*(tensor.index_select(0, part) for tensor in (rows, *arguments)))
        rows.numpy()[part.numpy()] = result.numpy()  # copies whole rows; torch goes by element
    return rows
