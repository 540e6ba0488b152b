"""A mock OpenAI-compatible server on loopback, which compares cart-pole frames or returns injected errors."""

import base64
import io
import json
import math
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

TEACHER = "vlm:pole-watcher,endpoint=mock"


def make_completion(text, finish_reason="stop", top=None):
    """Return an HTTP status and a chat completion body. `top` maps candidate first tokens to probabilities."""
    top_logprobs = [{"token": token, "logprob": math.log(probability)} for token, probability in (top or {}).items()]
    logprobs = {"content": [{"token": text, "top_logprobs": top_logprobs}]} if top else None
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason, "logprobs": logprobs}
    return 200, json.dumps({"model": "pole-watcher-2", "choices": [choice]})


def measure_tilt(part):
    """Return the horizontal offset of the pole's brown pixels from the image center, from 0 to about 0.5."""
    png = base64.b64decode(part["image_url"]["url"].partition(",")[2])
    red, _, blue = np.asarray(Image.open(io.BytesIO(png))).astype(int).T
    return abs(np.nonzero(red - blue > 50)[0].mean() - 159.5) / 100


def respond_correctly(request):
    """Return a response that prefers the more upright pole, for any prompt protocol."""
    content = request["messages"][0]["content"]
    if isinstance(content, str):
        if match := re.search(r"The (\w+) pole leans less", content):
            return make_completion(match[1].title())
        tilts = [abs(float(row.split(" | ")[3])) for row in re.findall(r"^49 \|.*", content, re.MULTILINE)]
    else:
        tilts = [measure_tilt(part) for part in content if part["type"] == "image_url"]
    if not request.get("logprobs"):
        return make_completion(f"The {'first' if tilts[0] < tilts[-1] else 'second'} pole leans less. {tilts}")
    if len(tilts) == 1:
        return make_completion("Yes", "length", {"Yes": 0.9 - tilts[0], " no": 0.05 + tilts[0], "The": 0.05})
    first_probability = 0.7 + (tilts[1] - tilts[0]) / 2  # Position bias, as in small models.
    return make_completion("First", "length", {"First": first_probability, "Second": 1 - first_probability})


class MockEndpoint(ThreadingHTTPServer):
    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _MockRequestHandler)
        self.directory, self.url = directory, f"http://127.0.0.1:{self.server_port}/v1"
        self.respond, self.requests, self.headers = respond_correctly, [], []
        self.shutdown_event = threading.Event()
        self.register()

    def register(self, **settings):
        """Write the workspace's `endpoints.toml`, with this server as `mock`."""
        lines = (f"{key} = {json.dumps(value)}" for key, value in ({"url": self.url, "retries": 0} | settings).items())
        self.directory.mkdir(exist_ok=True)
        (self.directory / "endpoints.toml").write_text("\n".join(["[mock]", *lines]))

    def block_until_shutdown(self, request):
        self.shutdown_event.wait()
        return 500, ""


class _MockRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        status, body = self.server.respond(request)
        with suppress(ConnectionError):  # The client has timed out, or was killed.
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after", "0.01")
            self.send_header("location", self.path)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_mock_endpoint(directory):
    """Run a `MockEndpoint` that is registered as `mock` in the workspace at `directory`."""
    with MockEndpoint(directory) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown_event.set()
            server.shutdown()
