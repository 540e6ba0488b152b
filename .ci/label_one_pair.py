"""Label one pair, using only the standard library. The argument is the file that `serve --json` writes to."""

import json
import sys
import time
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, Request, build_opener

TIMEOUT_SECONDS = 180


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The app was not ready within {TIMEOUT_SECONDS} s"
        time.sleep(0.5)
    return value


admin_url = json.loads(wait_until(Path(sys.argv[1]).read_text))["admin_url"]
opener = build_opener(HTTPCookieProcessor())


def fetch_bytes(path, body=None):
    data = body and json.dumps(body).encode()
    return opener.open(Request(urljoin(admin_url, path), data, {"Content-Type": "application/json"})).read()


assert b"pl-label" in fetch_bytes(admin_url)
assert fetch_bytes("/ui/label.js")
pair = wait_until(lambda: json.loads(fetch_bytes("/api/questions"))["pairs"])[0]
assert b"ftyp" in fetch_bytes(f"/{pair['left']}")[:12]
scope = json.loads(fetch_bytes("/api/questions"))["scope"]
answer = {"scope": scope, "question": pair["id"], "said": "left", "response_ms": 1}
assert json.loads(fetch_bytes("/api/answer", answer))["saved"]
