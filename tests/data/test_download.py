"""Downloads, from a server that each test starts on loopback."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from fsbench.data.cards import Download, cards
from fsbench.data.prepare import find, prepare
from fsbench.errors import UserError


@pytest.fixture
def site(stores, class_folders, tmp_path, monkeypatch):
    """Serves a small Stanford Dogs, and points the card at it."""
    body = Path(
        shutil.make_archive(tmp_path / "images", "tar", class_folders(["n02085620-Chihuahua"]))
    ).read_bytes()
    state = SimpleNamespace(body=body, status=200, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(state.status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(state.body)

        def log_message(self, *_):
            pass

    def publish(megabytes):
        url = f"http://127.0.0.1:{server.server_port}/images.tar"
        download = Download(url, f"sha256:{hashlib.sha256(body).hexdigest()}", megabytes)
        monkeypatch.setitem(cards(), "dogs", replace(cards()["dogs"], downloads=(download,)))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        publish(1)
        state.publish = publish
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("FSBENCH_OFFLINE")
        yield state
        server.shutdown()


def test_a_small_dataset_is_fetched_once_when_needed(site, stores):
    assert find("dogs").counts("train") == prepare("dogs").counts("train") == {"n02085620-Chihuahua": 2}
    assert site.requests == 1 and not list(stores.glob("**/*.tar"))


def test_a_large_one_waits_to_be_asked_for(site):
    site.publish(megabytes=300)
    with pytest.raises(UserError, match="download 300 MB: fsbench prepare dogs"):
        find("dogs-su")
    assert site.requests == 0
    assert prepare("dogs-su").counts("all") == {"n02085620-Chihuahua": 2}


def test_nothing_is_fetched_offline(site, monkeypatch):
    monkeypatch.setenv("FSBENCH_OFFLINE", "1")
    with pytest.raises(UserError, match="--source PATH"):
        prepare("dogs")
    assert site.requests == 0


@pytest.mark.parametrize("fault", ["checksum", "connection broke", "Not Found"])
def test_a_bad_download_is_not_kept(fault, site, stores):
    good = site.body
    site.body = {"checksum": good[::-1], "connection broke": good[:999]}.get(fault, good)
    site.status = 404 if fault == "Not Found" else 200
    with pytest.raises(UserError, match=f"(?s){fault}.*--source PATH"):
        prepare("dogs")
    assert not list(stores.glob("**/*images.tar"))
    site.body, site.status = good, 200
    assert prepare("dogs").counts("train")
