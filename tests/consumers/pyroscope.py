#!/usr/bin/python3
"""Stands in for Pyroscope's push API on loopback, and checks each request by that API's rules.

It writes its port to the file `port`, and a line of JSON for each request to `requests`. While a file `answer` exists,
it answers with the status in it, or never if that is `hang`. With a certificate and a key it speaks TLS.
"""

import json
import re
import ssl
import sys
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
    return {"labels": labels, "profile": profile}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        assert self.path.endswith("/push.v1.PusherService/Push") and self.headers["Content-Type"] == "application/proto"
        series = [checked(each) for each in pprof.parse("PushRequest", body).series]
        try:
            answer = Path("answer").read_text() or "hang"
        except FileNotFoundError:
            answer = "200"
        headers = {name.lower(): value for name, value in self.headers.items()}
        entry = {"answer": answer, "at": time.monotonic(), "path": self.path, "headers": headers, "series": series}
        with open("requests", "ab", buffering=0) as log:
            log.write(json.dumps(entry).encode() + b"\n")
        if answer == "hang":
            self.rfile.read(1)
            return
        # Some proxies quote the request in their errors.
        text = b"" if answer == "200" else json.dumps({"message": f"no, {self.headers['Authorization']}"}).encode()
        self.send_response(int(answer))
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1], sys.argv[2])
    server.socket = context.wrap_socket(server.socket, server_side=True)
Path("requests").touch()
Path("port").write_text(f"{server.server_port}\n")
server.serve_forever()
