import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import hydra
import pytest
from omegaconf import OmegaConf

from pigi.cli.hydra_jobs import CONFIG_DIRECTORY


@pytest.fixture
def server(monkeypatch):
    """A loopback server of ``files``. Each entry of ``faults`` replaces one response, in order."""
    state = SimpleNamespace(files={}, faults=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            body, fault = state.files.get(self.path, b""), state.faults.pop(0) if state.faults else None
            if fault == "stall":
                self.rfile.read(1)  # returns when the client closes the connection
                return
            self.send_response(503 if fault == "unavailable" else 200 if self.path in state.files else 404)
            if fault == "truncated":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            faulty_bodies = {
                "truncated": body[:-2],
                "truncated without length": body[:-2],
                "html": b"\n<!DOCTYPE html><title>Sign in</title>\n",
                "json": b'{"message": "API rate limit exceeded"}\n',
                "empty": b"",
            }
            self.wfile.write(faulty_bodies.get(fault, body))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        thread = threading.Thread(target=http_server.serve_forever, args=(0.005,))
        thread.start()

        def stop_server():
            http_server.shutdown()
            http_server.server_close()

        state.url, state.stop = f"http://127.0.0.1:{http_server.server_port}", stop_server
        yield state
        stop_server()


@pytest.fixture
def data_dir(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def load_dataset(server, data_dir):
    """Call a dataset's target with the arguments of its configuration file, but always with the local server's URL."""

    def call_target(name, **overrides):
        arguments = OmegaConf.to_container(OmegaConf.load(CONFIG_DIRECTORY / "dataset" / f"{name}.yaml"))
        arguments |= overrides | {"data_dir": str(data_dir), "url": f"{server.url}/{name}"}
        return hydra.utils.get_method(arguments.pop("_target_"))(**arguments)

    return call_target
