from copy import deepcopy

import torch

from pbrl.nn.ensemble import MlpEnsemble
from pbrl.nn.optimizer import Adam


def test_adam_matches_pytorch_adam():
    torch.manual_seed(0)
    network = MlpEnsemble(2, [3, 8, 1], layer_norm=False)
    reference_network, inputs = deepcopy(network), torch.randn(5, 3)
    adam, reference = Adam(network.parameters(), 0.1), torch.optim.Adam(reference_network.parameters(), 0.1)
    for _ in range(3):
        adam.minimize_loss(network(inputs).square().sum())
        reference.zero_grad()
        reference_network(inputs).square().sum().backward()
        reference.step()
    torch.testing.assert_close(network.state_dict(), reference_network.state_dict())
