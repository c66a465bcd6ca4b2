"""Checking that a model computes here what it computed when it was saved."""

import torch
from torch import Tensor

from metamix_zoo.errors import ZooError
from metamix_zoo.zoo.checkpoint import probe_logits
from metamix_zoo.zoo.model import ZooModel

# Float32 kernels differ by about 1e-5 between machines; wrong preprocessing, by about 1.
_TOLERANCE = 1e-3


def logits_agree(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and torch.allclose(found, expected, _TOLERANCE, _TOLERANCE)


def check_probe(model: ZooModel) -> float:
    """The largest difference from the stored probe logits. Loading has checked the checksums."""
    found, stored = probe_logits(model), torch.tensor(model.header["probe_logits"])
    if not logits_agree(found, stored):
        raise ZooError(
            f"the files of {model.name} are whole, but it does not give its stored probe logits: "
            "this metamix-zoo or torch computes differently from the one that saved it"
        )
    return float((found - stored).abs().max())
