#!/usr/bin/python3
"""Stands in for Pyroscope's push API on loopback, and checks each request by that API's rules.

It writes its port to the file `port`, and a line of JSON for each request to `requests`. While a file `answer` exists,
it answers with the status in it, or never if that is `hang`. With a certificate and a key it speaks TLS.

Like Pyroscope, it takes or refuses each series of a request by itself, under Pyroscope's default limits. The JSON file
`limits` can change them.
"""

import gzip
import json
import re
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pprof


def checked(series: Any) -> dict[str, Any]:
    labels = {pair.name: pair.value for pair in series.labels}
    assert len(labels) == len(series.labels) <= 30
    assert labels["__name__"] and labels["service_name"]
    assert all(re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]*", name) for name in labels)
    assert all(len(value.encode()) <= 2048 for value in labels.values())
    [sample] = series.samples
    profile = pprof.decode(sample.raw_profile)
    assert not any("-" in name for name in profile["units"])
    assert abs(profile["time"] / 1e9 - time.time()) < 600
    count = len(profile["samples"])
    # The log would grow too large to read.
    profile["samples"] = profile["samples"] if count < 1000 else []
    size = len(gzip.decompress(sample.raw_profile)) + sum(len(name + value) for name, value in labels.items())
    return {"labels": labels, "profile": profile, "count": count, "size": size}


class Tenant:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.active: set[str] = set()
        self.spent, self.checked_at = 0.0, time.monotonic()

    def judge(self, series: dict[str, Any]) -> tuple[str, str]:
        """The status and the message."""
        # `over_quota` names a profile type that has used up a limit of its own.
        limits: dict[str, Any] = {"rate": 4 << 20, "burst": 2 << 20, "series": 5000, "over_quota": None}
        limits |= json.loads(Path("limits").read_text()) if Path("limits").exists() else {}
        key, now = json.dumps(series["labels"]), time.monotonic()
        with self.lock:
            self.spent = max(0.0, self.spent - max(0.0, now - self.checked_at) * limits["rate"])
            self.checked_at = now
            if series["labels"]["__name__"] == limits["over_quota"]:
                return "429", "limit reached"
            if self.spent + series["size"] > limits["burst"]:
                return "429", "push rate limit exceeded"
            self.spent += series["size"]
            if series["count"] > 16000:
                return "400", "too many samples"
            if key not in self.active and len(self.active) >= limits["series"]:
                return "429", f"Maximum active series limit exceeded ({len(self.active)}/{limits['series']})"
            self.active.add(key)
        return "200", ""


tenant = Tenant()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        assert self.path.endswith("/push.v1.PusherService/Push") and self.headers["Content-Type"] == "application/proto"
        series = [checked(each) for each in pprof.parse("PushRequest", body).series]
        # Some proxies quote the request in their errors.
        message = f"no, {self.headers['Authorization']}"
        try:
            answer = Path("answer").read_text() or "hang"
        except FileNotFoundError:
            answer = "200"
        if answer == "200":
            answer, message = max([tenant.judge(each) for each in series])
        headers = {name.lower(): value for name, value in self.headers.items()}
        entry = {"answer": answer, "at": time.monotonic(), "path": self.path, "headers": headers, "series": series}
        with open("requests", "ab", buffering=0) as log:
            log.write(json.dumps(entry).encode() + b"\n")
        if answer == "hang":
            self.rfile.read(1)
            return
        text = b"" if answer == "200" else json.dumps({"message": message}).encode()
        self.send_response(int(answer))
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


ThreadingHTTPServer.request_queue_size = 64
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1], sys.argv[2])
    server.socket = context.wrap_socket(server.socket, server_side=True)
Path("requests").touch()
Path("port").write_text(f"{server.server_port}\n")
server.serve_forever()
