import pytest
import torch

from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.zoo.quantisation import restored_weights, stored_weights


@pytest.mark.parametrize("seed", range(5))
def test_8_bits_are_within_half_a_step_of_each_channel_and_store_again_unchanged(seed):
    torch.manual_seed(seed)
    network = Classifier.build(Architecture(width=4), 3)
    for parameter in network.parameters():
        if parameter.dim() == 4:
            parameter.data *= 10 ** (8 * torch.rand(len(parameter), 1, 1, 1) - 6)
            parameter.data[0] = 0
    stored = stored_weights(network, 8)
    restored = restored_weights(stored)
    for name, original in network.state_dict().items():
        if original.dim() == 4:
            step = original.abs().amax((1, 2, 3), keepdim=True) / 127
            assert stored[name].dtype == torch.int8
            assert ((restored[name] - original).abs() <= 0.505 * step).all()
        else:
            assert torch.equal(restored[name], original)
    network.load_state_dict(restored)
    torch.testing.assert_close(stored_weights(network, 8), stored, rtol=0, atol=0)
