"""Speeding up an update function with `torch.compile` or a CUDA graph, without changing its result."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

type UpdateFn = Callable[..., Tensor]
"""Takes tensors of fixed shapes, modifies parameters in place and reads no value back to the host."""

WARM_UP_CALL_COUNT = 3


def accelerate_update(update: UpdateFn, device: torch.device) -> UpdateFn:
    if device.type == "cuda":
        return CudaGraphUpdate(update)
    # With TORCH_COMPILE_DISABLE=1, a function compiled with fullgraph=True raises when it is called.
    return update if torch._dynamo.config.disable else CompiledUpdate(update)


class CompiledUpdate:
    """A compiled update for the CPU, where half of a small update's time is overhead.

    Without a C++ compiler, it falls back to eager mode.
    """

    def __init__(self, update: UpdateFn) -> None:
        self._eager_update = update
        torch._dynamo.config.trace_autograd_ops = True  # The backward pass is part of an update.
        # A sweep's worker compiles the update again for the input shapes of each task.
        self._update: UpdateFn = torch.compile(  # type: ignore[call-overload]
            update, fullgraph=True, dynamic=False, options={"cpp_wrapper": True}, recompile_limit=256
        )

    def __call__(self, *inputs: Tensor) -> Tensor:
        try:
            return self._update(*inputs)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().splitlines()[0]
            logging.getLogger(__name__).warning("The update was not compiled and runs at about half speed: %s", cause)
            self._update = self._eager_update
            return self._update(*inputs)


class CudaGraphUpdate:
    """An update whose kernels are launched as one CUDA graph. Each call overwrites the previous call's result."""

    def __init__(self, update: UpdateFn) -> None:
        self._update, self._call_count = update, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._call_count += 1
        if self._call_count <= WARM_UP_CALL_COUNT:
            return self._run_warm_up(*inputs)
        if self._call_count == WARM_UP_CALL_COUNT + 1:
            self._inputs = [tensor.clone() for tensor in inputs]
            # Capturing records kernels without running them. Other threads, such as a VLM's, may keep using CUDA.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._update(*self._inputs)
        torch._foreach_copy_(self._inputs, inputs)
        self._graph.replay()
        return self._result

    def _run_warm_up(self, *inputs: Tensor) -> Tensor:
        """Run on a side stream: CUDA libraries initialize on first use, which must precede the capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._update(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result
