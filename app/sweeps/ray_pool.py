"""A worker pool on a Ray cluster. Ray schedules the runs, and retries one if its process or node is lost."""

import logging
import socket
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any
from urllib.parse import urlsplit

from app.sweeps.pools import MAX_ATTEMPTS
from app.sweeps.worker import RunRequest
from pbrl.errors import InputError

try:
    import ray
except ImportError:
    raise InputError(
        "--ray needs Ray. Install it with: pip install ray (in a clone: python3 bootstrap.py install)"
    ) from None

TIMEOUT_SECONDS = 10


class RayPool:
    def __init__(self, address: str, slot_count: int | None, resources: dict[str, int]) -> None:
        """`resources` is the maximum that one run requests, by Ray resource name. `slot_count=None` uses all nodes."""
        self._slot_count, self._resources = slot_count, resources
        self._object_refs: dict[Future[Any], Any] = {}
        try:
            if address != "auto":
                _check_connection(address)
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot connect to a Ray cluster at {address}: {error}") from None
        if not (slot_count or self._count_cluster_slots()):
            ray.shutdown()
            required = " and ".join(f"{count} {name}" for name, count in resources.items())
            raise InputError(f"A run needs {required}, which no node has. If the cluster autoscales, give --jobs.")

    @property
    def slot_count(self) -> int:
        return self._slot_count or max(1, self._count_cluster_slots())

    def submit[T](self, function: Callable[[RunRequest], T], request: RunRequest) -> Future[T]:
        # Only a lost process or node is retried. Without max_calls, Ray would restart the worker after each GPU run.
        remote = ray.remote(max_retries=MAX_ATTEMPTS - 1, max_calls=0)(function)
        cpu_count, gpu_count = request.config.threads or 1, int(request.config.device == "cuda")
        object_ref: Any = remote.options(name=request.name, num_cpus=cpu_count, num_gpus=gpu_count).remote(request)
        self._object_refs = {future: ref for future, ref in self._object_refs.items() if not future.done()}
        self._object_refs[future := object_ref.future()] = object_ref
        return future

    def close(self) -> None:
        # Cancelling without `force` lets a run delete its scratch directory. Disconnecting kills those that remain.
        for object_ref in self._object_refs.values():
            ray.cancel(object_ref)
        wait(self._object_refs, TIMEOUT_SECONDS)
        ray.shutdown()

    def _count_cluster_slots(self) -> int:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return sum(min(int(node.get(name, 0) // count) for name, count in self._resources.items()) for node in nodes)


def _check_connection(address: str) -> None:
    """Fail fast, because `ray.init` retries an unreachable address for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not (url.hostname and url.port):
        raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto.")
    socket.create_connection((url.hostname, url.port), TIMEOUT_SECONDS).close()
