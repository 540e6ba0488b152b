import torch

from pbrl.nn.ensemble import MlpEnsemble


def test_mixed_precision_is_close_to_float32():
    torch.manual_seed(0)
    network, inputs = MlpEnsemble(2, [3, 64, 64, 1], layer_norm=True), torch.randn(50, 3)
    float32_outputs, network.mixed_precision = network(inputs), True
    assert network(inputs).dtype == torch.float32
    assert 0 < (network(inputs) - float32_outputs).abs().max() < 0.02
