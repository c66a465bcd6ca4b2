"""Applying a function to some rows of a batch, with or without data-dependent shapes."""

from collections.abc import Callable

import torch
from torch import Tensor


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
    if len(picked):
        rows[picked] = function(*(tensor.index_select(0, picked) for tensor in (rows, *arguments)))
    return rows
