"""PyTorch's fused Adam, with its state held as a module's buffers."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam(nn.Module):
    """An Adam optimizer that is loaded and reset in place, so that a CUDA graph that captured it stays valid.

    Compared with `torch.optim.Adam`, it also saves 10% of a small update's time and a 1 s import of the compiler.
    """

    def __init__(self, weights: Iterable[Tensor], learning_rate: float) -> None:
        """`weights` must already be on the training device."""
        super().__init__()
        self.weights, self.learning_rate = list(weights), learning_rate
        self._exp_avgs = self._register_buffers("exp_avg", [torch.zeros_like(weight) for weight in self.weights])
        self._exp_avg_sqs = self._register_buffers("exp_avg_sq", [torch.zeros_like(weight) for weight in self.weights])
        self._steps = self._register_buffers("step", [weight.new_zeros(()) for weight in self.weights])

    def _register_buffers(self, name: str, tensors: list[Tensor]) -> list[Tensor]:
        for index, tensor in enumerate(tensors):
            self.register_buffer(f"{name}{index}", tensor)
        return tensors

    def reset(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()

    def minimize_loss(self, loss: Tensor) -> None:
        """Take one step on `loss`. Only `weights` get gradients, so the actor update computes none for the critics."""
        self.step(torch.autograd.grad(loss, self.weights))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        is_compiling = torch.compiler.is_compiling()  # The compiler fuses the unfused form with adjacent operations.
        adam(
            self.weights,
            [gradient.contiguous() for gradient in gradients],  # The fused kernel ignores strides.
            self._exp_avgs,
            self._exp_avg_sqs,
            [],
            self._steps,
            fused=not is_compiling,
            capturable=is_compiling,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
