"""The trajectory VAE, whose latent distance measures the similarity of two segments."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pbrl.arrays import Floats
from pbrl.config import VaeConfig
from pbrl.episodes import SegmentBatch
from pbrl.nn.normalization import RunningMeanStd
from pbrl.nn.numerics import check_finite_weights, report_out_of_memory

TRANSFORMER_LAYER_COUNT, ATTENTION_HEAD_COUNT = 2, 4


def _build_mlp(sizes: Sequence[int]) -> nn.Sequential:
    layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.LeakyReLU())]
    return nn.Sequential(*layers[:-1])


class _SegmentTransformer(nn.Module):
    """A transformer encoder with one token per step and mean pooling."""

    def __init__(self, segment_steps: int, input_dim: int, width: int, output_dim: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(input_dim, width)
        self.position_embeddings = nn.Parameter(0.1 * torch.randn(segment_steps, width))
        layers = (
            nn.TransformerEncoderLayer(width, ATTENTION_HEAD_COUNT, 4 * width, dropout=0.0, batch_first=True)
            for _ in range(TRANSFORMER_LAYER_COUNT)
        )
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(width, output_dim)

    def forward(self, segments: Tensor) -> Tensor:
        return self.head(self.layers(self.embedding(segments) + self.position_embeddings).mean(1))


class TrajectoryVae(nn.Module):
    """A VAE over segments of shape (segment_steps, input_dim), with observations and actions concatenated."""

    @report_out_of_memory()
    def __init__(self, segment_steps: int, input_dim: int, config: VaeConfig) -> None:
        super().__init__()
        self._config = config
        self.normalizer = RunningMeanStd(input_dim)
        flat_dim, output_dim = segment_steps * input_dim, 2 * config.latent_size
        if config.encoder == "transformer":
            self.encoder: nn.Module = _SegmentTransformer(segment_steps, input_dim, config.width, output_dim)
        else:
            self.encoder = nn.Sequential(nn.Flatten(), _build_mlp([flat_dim, *config.hidden, output_dim]))
        self.decoder = _build_mlp([config.latent_size, *reversed(config.hidden), flat_dim])

    def compute_loss(self, normalized: Tensor) -> Tensor:
        """Return the negative ELBO of a batch of normalized segments.

        The reconstruction error is summed over each segment. If it were averaged, the KL term would dominate and
        cause posterior collapse.
        """
        mean, log_variance = self.encoder(normalized).chunk(2, dim=-1)
        latent = mean + (0.5 * log_variance).exp() * torch.randn_like(mean)
        reconstruction_error = (self.decoder(latent) - normalized.flatten(1)).square().sum(1)
        kl_divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(1)
        return (reconstruction_error + kl_divergence).mean()

    @report_out_of_memory()
    def fit(self, segments: SegmentBatch, on_update: Callable[[int], None]) -> None:
        """Train on `segments`, and call `on_update` with the number of completed updates after each one."""
        data = self._to_tensor(segments)
        self.normalizer.update(data.flatten(0, 1))
        data = self.normalizer(data)
        optimizer = torch.optim.Adam(self.parameters(), self._config.learning_rate, fused=True)
        for update in range(self._config.updates):
            optimizer.zero_grad()
            indices = torch.randint(len(data), (self._config.batch_size,), device=data.device)
            self.compute_loss(data[indices]).backward()
            optimizer.step()
            on_update(update + 1)
        check_finite_weights(self, "VAE", "vae.learning_rate")

    @torch.no_grad()
    def latent_distance(self, first: SegmentBatch, second: SegmentBatch) -> Floats:
        """Return the Euclidean distance between the posterior means of each pair's segments, shape (N,)."""
        first_mean, second_mean = (
            self.encoder(self.normalizer(self._to_tensor(batch))).chunk(2, dim=-1)[0] for batch in (first, second)
        )
        return (first_mean - second_mean).norm(dim=1).cpu().numpy()

    def _to_tensor(self, segments: SegmentBatch) -> Tensor:
        return torch.as_tensor(segments.concatenate_inputs(), dtype=torch.float32, device=self.normalizer.mean.device)
