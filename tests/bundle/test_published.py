import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ensemble.bundle import published
from ensemble.errors import BundleError, ModelUnavailableError
from ensemble.settings import Settings

CONTENT = b"tree" * 50_000
MODEL = published.PublishedModel("a/b", "rev", "x.model", hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))


class Handler(BaseHTTPRequestHandler):
    """Like the hub, it redirects to where the file is stored."""

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        hub.awake.wait()
        stored = self.path == "/stored"
        self.send_response(hub.status if stored else 302)
        self.send_header("Location", "/stored")
        self.send_header("Content-Length", str(len(hub.body) + hub.withheld if stored else 0))
        self.end_headers()
        self.wfile.write(hub.body if stored else b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.body, server.withheld = [], 200, CONTENT, 0
        server.handle_error = lambda *request: None  # a client that gives up breaks the pipe
        server.awake = threading.Event()
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield server
        server.awake.set()
        server.shutdown()


def kept(home):
    return [path.name for path in home.glob("models/*")]


def test_it_is_fetched_once(hub, home):
    assert MODEL.obtain(Settings()).read_bytes() == CONTENT
    assert MODEL.obtain(Settings()) == home / "models" / "x.model"
    assert hub.requests == ["/a/b/resolve/rev/x.model", "/stored"]


def test_many_can_fetch_at_once(hub, home):
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: MODEL.obtain(Settings()).read_bytes(), range(4))) == {CONTENT}
    assert kept(home) == ["x.model"]


@pytest.mark.parametrize("body", [b"<html>Log in</html>", CONTENT[::-1], CONTENT + b"x"], ids=range(3))
def test_a_wrong_download_is_an_error_and_is_not_kept(hub, home, body):
    hub.body = body
    with pytest.raises(BundleError, match="SHA-256") as caught:
        MODEL.obtain(Settings())
    assert not isinstance(caught.value, ModelUnavailableError)
    assert kept(home) == []


@pytest.mark.parametrize(
    ("fault", "cause"), [({"status": 404}, "answered HTTP 404"), ({"withheld": 9}, "download failed")]
)
def test_a_failed_download_gives_the_cause_and_the_fix(hub, home, fault, cause):
    vars(hub).update(fault)
    with pytest.raises(ModelUnavailableError, match=f"{cause}.*MALJURY_MODELS"):
        MODEL.obtain(Settings())
    assert kept(home) == []


def test_a_silent_hub_is_given_up_on(hub, monkeypatch):
    monkeypatch.setattr(published, "STALL_SECONDS", 0.1)
    hub.awake.clear()
    with pytest.raises(ModelUnavailableError, match="timed out"):
        MODEL.obtain(Settings())


def test_the_hub_is_not_asked_when_offline_or_when_a_folder_is_named(hub, monkeypatch, tmp_path):
    with pytest.raises(ModelUnavailableError, match="not in MALJURY_MODELS"):
        MODEL.obtain(Settings(models=tmp_path))
    (tmp_path / "x.model").write_bytes(CONTENT)
    assert MODEL.obtain(Settings(models=tmp_path)) == tmp_path / "x.model"
    monkeypatch.setenv("HF_HUB_OFFLINE", "TRUE")
    with pytest.raises(ModelUnavailableError, match="HF_HUB_OFFLINE"):
        MODEL.obtain(Settings())
    assert hub.requests == []
