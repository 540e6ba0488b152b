"""Turning numerical failures of training into errors that name the settings to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from pbrl.errors import InputError


def make_divergence_error(network_name: str, setting_name: str) -> InputError:
    return InputError(
        f"Training diverged: the {network_name} has NaN or infinite values. Lower {setting_name}, "
        "and check that observations are of moderate size."
    )


def check_finite_weights(network: nn.Module, network_name: str, setting_name: str) -> None:
    if not torch.stack([weight.isfinite().all() for weight in network.parameters()]).all():
        raise make_divergence_error(network_name, setting_name)


@contextmanager
def report_out_of_memory() -> Iterator[None]:
    """Raise `InputError` if an allocation fails. PyTorch's CPU allocator raises a plain `RuntimeError`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise InputError(
            "Training ran out of memory. Lower the hidden or batch_size settings of sac, reward or vae, "
            "or replay_decisions."
        ) from error
