"""The entry point of every worker process: `python -m app.jobs MODULE:FUNCTION`. See `app.jobs.process`."""

import inspect
import logging
import os
import pickle
import pkgutil
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from app.jobs.process import STOP_TIMEOUT_SECONDS, WORKER_STOP, describe_error, send_message
from app.jobs.runtime import defer_garbage_collection
from pbrl.errors import PrefLabError, WorkerError

_requests: SimpleQueue[bytes | None] = SimpleQueue()


def _request_stop(*_: object) -> None:
    WORKER_STOP.set()
    _requests.put(None)


def _receive_requests(pipe: IO[bytes]) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            _requests.put(pickle.load(pipe))
    _request_stop()
    time.sleep(STOP_TIMEOUT_SECONDS)
    os._exit(1)


def serve_requests(target: str) -> None:
    # The pipes move to private descriptors, so that no library or child process reads or prints into them.
    request_pipe, response_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    signal.signal(signal.SIGTERM, _request_stop)
    threading.Thread(target=_receive_requests, args=[request_pipe], daemon=True).start()
    with defer_garbage_collection():
        function = pkgutil.resolve_name(target)
    for request in iter(_requests.get, None):
        last_message: Exception = StopIteration()
        try:
            result = function(*pickle.loads(request))
            for item in result if inspect.isgenerator(result) else [result]:
                send_message(response_pipe, item)
        except Exception as error:
            logging.getLogger(target).exception("The call failed")
            last_message = error if isinstance(error, PrefLabError) else WorkerError(describe_error(error))
        send_message(response_pipe, last_message)


if __name__ == "__main__":
    serve_requests(sys.argv[1])
