"""The real download code, against a server on the loopback address."""

import http.server
import shutil
import threading

import pytest
from conftest import records

from detpost.detector import card
from detpost.documents import dump_yaml, read_yaml


@pytest.fixture
def server(assets, tmp_path_factory, monkeypatch):
    weights = (assets / "models/yolox_nano.onnx").read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(404 if server.fault == "absent" else 200)
            self.send_header("Content-Length", str(len(weights)))
            self.end_headers()
            self.wfile.write(
                {"corrupt": weights[::-1], "interrupted": weights[:100_000], None: weights}.get(server.fault, b"")
            )

        def log_message(self, *_):
            pass

    folder = tmp_path_factory.mktemp("catalogue")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.fault, server.cache = 0, None, folder / "cache"
        server.url = f"http://127.0.0.1:{server.server_port}/yolox_nano.onnx"
        (folder / "card.yaml").write_text(dump_yaml(read_yaml(card.CATALOGUE["yolox-nano"]) | {"url": server.url}))
        monkeypatch.setitem(card.CATALOGUE, "yolox-nano", folder / "card.yaml")
        monkeypatch.setenv("DETPOST_CACHE", str(server.cache))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_default_model_is_downloaded_once_and_again_if_damaged(server, cli, photos):
    cli("run", photos)
    cli("run", photos)
    assert (server.requests, len(records("runs/2"))) == (1, 3)
    (server.cache / "models/yolox_nano.onnx").write_bytes(b"damaged")
    cli("run", photos)
    assert server.requests == 2


@pytest.mark.parametrize(
    ("fault", "cause"), [("corrupt", "checksum"), ("interrupted", "broke off"), ("absent", "HTTP 404")]
)
def test_a_failed_download_says_what_to_fetch_and_where_to_put_it(server, refused, photos, fault, cause):
    server.fault = fault
    message = refused("run", photos)
    assert all(part in message for part in (cause, server.url, str(server.cache / "models")))
    assert not list(server.cache.rglob("*/*"))


def test_a_matching_file_is_used_with_no_network(server, cli, photos, assets, monkeypatch, tmp_path):
    monkeypatch.setenv("DETPOST_MODELS", str(tmp_path))
    for name in ("yolox_nano", "face_detection_yunet_2023mar"):
        shutil.copy(assets / "models" / f"{name}.onnx", tmp_path)
    monkeypatch.setattr("pooch.retrieve", lambda *_, **__: pytest.fail("it went to the network"))
    assert "assuming" not in cli("run", photos).err
    cli("run", assets / "data/coco/images/000000021167.jpg", "--model", "yunet")
    assert [found["label"] for found in records("runs/2")[0]["detections"]] == ["face", "face"]
