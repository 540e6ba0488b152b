"""Check that a GPU's SAC losses match the CPU's, then time the update: `python benchmarks/gpu.py`.

It needs PyTorch and pydantic but no simulator. With `--device cpu` it checks and times the compiled update instead.
"""

import argparse
import sys
import time
from unittest.mock import patch

import torch

from pbrl.agents.replay_buffer import ReplayBatch
from pbrl.agents.sac import Sac
from pbrl.config import make_config
from pbrl.errors import InputError
from pbrl.nn.device import configure_torch, resolve_device

OBSERVATION_SIZE, ACTION_SIZE = 24, 6  # As in walker-walk.
BATCH_COUNT, TIMED_SECONDS = 12, 5
# Name, accelerated, mixed precision, and the tolerated loss error relative to the largest CPU loss.
MODES = [("eager", False, False, 0.01), ("accelerated", True, False, 0.01), ("accelerated, mixed", True, True, 0.05)]


def make_sac(preset, device, is_accelerated=False, is_mixed=False):
    config = make_config(None, preset, {"sac.mixed_precision": is_mixed}).sac
    torch.manual_seed(0)
    weights = Sac(OBSERVATION_SIZE, ACTION_SIZE, config, torch.device("cpu")).state_dict()
    sac = Sac(OBSERVATION_SIZE, ACTION_SIZE, config, device)
    sac.load_state_dict(weights)  # As when a CPU checkpoint is loaded on a GPU.
    if is_accelerated:
        sac.accelerate_updates()
    return sac, config.batch_size


def make_batches(count, batch_size, device):
    generator = torch.Generator().manual_seed(0)
    observations, next_observations = torch.randn(2, count, batch_size, OBSERVATION_SIZE, generator=generator)
    actions = torch.rand(count, batch_size, ACTION_SIZE, generator=generator) * 2 - 1
    rewards = (observations[..., 0] + actions[..., 0]).tanh()
    fields = observations, actions, rewards, torch.full_like(rewards, 0.99), next_observations
    return ReplayBatch(*(field.to(device) for field in fields))


def make_fixed_noise(template):
    """Return a replacement for the policy's noise, because devices draw different random numbers from one seed."""
    return torch.arange(template.numel(), device=template.device).mul(7).remainder(11).view_as(template) / 3 - 1.6


def compute_losses(preset, device, **mode):
    sac, batch_size = make_sac(preset, device, **mode)
    losses = []
    with patch("torch.randn_like", make_fixed_noise):
        for parts in zip(*(part.split(2) for part in make_batches(BATCH_COUNT, batch_size, device)), strict=True):
            losses.append(torch.stack(sac.update_networks(ReplayBatch(*parts))).cpu())
    return torch.stack(losses)


def measure_update_rate(preset, device, **mode):
    sac, batch_size = make_sac(preset, device, **mode)
    batches, update_count = make_batches(BATCH_COUNT, batch_size, device), 0
    sac.update_networks(batches)[0].item()
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < TIMED_SECONDS:
        sac.update_networks(batches)[0].item()  # Reading a loss waits for the device.
        update_count += BATCH_COUNT
    return update_count / (time.perf_counter() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--preset", default="paper")
    options = parser.parse_args()
    try:
        device = resolve_device(options.device)
    except InputError as error:
        sys.exit(str(error))
    configure_torch(make_config(None, options.preset).threads)
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU", f"with PyTorch {torch.__version__}")
    expected, eager_rate = compute_losses(options.preset, torch.device("cpu")), None
    for name, is_accelerated, is_mixed, tolerance in MODES:
        losses = compute_losses(options.preset, device, is_accelerated=is_accelerated, is_mixed=is_mixed)
        if not (error := float(((losses - expected).abs() / expected.abs().amax(0)).max())) < tolerance:
            sys.exit(f"{name}: the losses differ from the CPU's by {error:.1%}:\n{losses}\nexpected\n{expected}")
        rate = measure_update_rate(options.preset, device, is_accelerated=is_accelerated, is_mixed=is_mixed)
        eager_rate = eager_rate or rate
        print(f"{name}: losses within {error:.3%}, {rate:,.0f} updates/s, {rate / eager_rate:.1f} times eager")


if __name__ == "__main__":
    main()
