"""`hf:` and `zoo:`, against a hub that the test serves itself."""

import contextlib
import hashlib
import json
import math
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import onnx
import pytest
from huggingface_hub import hf_hub_download

import tenon
from support import assert_close, dense, initializers, normal, run, run_onnxruntime

MODEL = dense(40, 30).model().to_bytes()
SOURCE = "hf:me/net/onnx/model.onnx"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(self.path)
        server.requests.append((self.command, path, self.headers["Authorization"]))
        body = server.files.get(path.split("/", 5)[-1])
        if server.fault == "silent":
            return server.stall()
        if isinstance(server.fault, int) or body is None:
            return self.answer(server.fault or 404, {"Content-Length": 0})
        if server.fault == "circular" or path.startswith("/me/old/"):
            return self.answer(307, {"Location": self.path.replace("/old/", "/net/"), "Content-Length": 0})
        about = {"X-Repo-Commit": server.commit}
        if server.store:
            about |= {"X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"', "X-Linked-Size": len(body)}
            return self.answer(302, about | {"Location": server.store.url + self.path, "Content-Length": 0})
        etag = (
            "../up"
            if server.fault == "misnamed"
            else hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
        )
        self.answer(200, about | {"ETag": f'"{etag}"', "Content-Length": len(body)})
        if self.command == "GET":
            self.wfile.write(
                {"cut": body[:99], "stalled": body[:99], "corrupt": body[::-1]}.get(server.fault, body)
            )
            if server.fault == "stalled":
                server.stall()

    do_HEAD = do_GET

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Serves `files` from every repository. With a `store`, it sends downloads there, as for large files."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.commit = f"http://127.0.0.1:{self.server_port}", "a" * 40
        self.files, self.requests, self.fault, self.store = {"onnx/model.onnx": MODEL}, [], None, None
        self.stalled, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stall(self):
        self.stalled.set()
        self.closing.wait()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def downloads(self):
        return sum(method == "GET" for method, *_ in self.requests)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    with contextlib.closing(Hub()) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        yield server


@pytest.fixture
def store(hub):
    with contextlib.closing(Hub()) as hub.store:
        hub.store.files = hub.files
        yield hub.store


def files_in(folder):
    return [path for path in folder.rglob("*") if not path.is_dir()]


def python_download(hub, cache, **options):
    path = hf_hub_download(
        "me/net", "onnx/model.onnx", cache_dir=cache, endpoint=hub.url, token=False, **options
    )
    return Path(path).read_bytes()


def test_a_file_is_downloaded_once_for_each_version(hub):
    assert tenon.load(SOURCE).to_bytes() == tenon.load(SOURCE).to_bytes() == MODEL
    hub.commit = "b" * 40
    assert tenon.load(SOURCE).to_bytes() == MODEL and hub.downloads() == 1
    hub.commit, hub.files["onnx/model.onnx"] = "c" * 40, dense().model().to_bytes()
    assert tenon.load(SOURCE).to_bytes() == dense().model().to_bytes() and hub.downloads() == 2


def test_python_finds_what_tenon_downloaded(hub, tmp_path):
    tenon.load(SOURCE)
    assert python_download(hub, tmp_path / "hub", local_files_only=True) == MODEL
    assert python_download(hub, tmp_path / "hub") == MODEL and hub.downloads() == 1


def test_tenon_finds_what_python_downloaded(hub, tmp_path, monkeypatch):
    python_download(hub, tmp_path / "elsewhere")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "elsewhere"))
    assert tenon.load(SOURCE).to_bytes() == MODEL and hub.downloads() == 1


def test_external_data_comes_from_the_same_commit(hub, store, tmp_path, monkeypatch):
    onnx.save(
        onnx.load_from_string(MODEL), tmp_path / "m.onnx", save_as_external_data=True, location="w 1.bin"
    )
    hub.files |= {f"onnx/{name}": (tmp_path / name).read_bytes() for name in ("m.onnx", "w 1.bin")}
    for offline in "01":
        monkeypatch.setenv("HF_HUB_OFFLINE", offline)
        assert (
            initializers(tenon.load("hf:me/net/onnx/m.onnx"))["w"] == dense(40, 30).initializers["w"]
        ).all()
    assert store.requests[-1][1] == f"/me/net/resolve/{hub.commit}/onnx/w 1.bin"


def test_external_data_stays_inside_the_repository(hub):
    proto = onnx.load_from_string(MODEL)
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "../../../../token")
    hub.files["onnx/model.onnx"] = proto.SerializeToString()
    with pytest.raises(tenon.Error, match="not the name of a file inside"):
        tenon.load(SOURCE)


@pytest.mark.parametrize("where", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(where, hub, store, tmp_path, monkeypatch):
    if where == "file":
        (tmp_path / "token").write_text("made-up\n")
    else:
        monkeypatch.setenv("HF_TOKEN", "made-up")
    assert tenon.load("hf:me/old/onnx/model.onnx").to_bytes() == MODEL
    assert {token for *_, token in hub.requests} == {"Bearer made-up"}
    assert {token for *_, token in store.requests} == {None}


FAULTS = {
    401: "401.*\n.*HF_TOKEN",
    403: "403",
    404: "404.*\n.*check the names",
    503: "503.*\n.*try again",
    "circular": "without end",
    "misnamed": "not a model hub's",
    "cut": "broke off|bytes arrived",
    "corrupt": "hash",
    "silent": "can't reach.*\n.*HF_HUB_ETAG_TIMEOUT",
    "stalled": "broke off after 99 bytes",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_is_named_and_leaves_no_file(fault, hub, tmp_path, monkeypatch):
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setenv(name, "2")
    hub.fault = fault
    with pytest.raises(tenon.Error, match=f"{SOURCE}.*({FAULTS[fault]})"):
        tenon.load(SOURCE)
    assert files_in(tmp_path) == []


def test_a_large_file_is_checked_by_its_own_hash(store, tmp_path):
    store.fault = "corrupt"
    with pytest.raises(tenon.Error, match="hash"):
        tenon.load(SOURCE)
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("how", ["by choice", "by chance"])
def test_offline_only_the_cache_serves(how, hub, monkeypatch):
    tenon.load(SOURCE)
    if how == "by choice":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    else:
        hub.close()
    hub.requests.clear()
    assert tenon.load(SOURCE).to_bytes() == MODEL
    with pytest.raises(tenon.Error, match="offline"):
        tenon.load("hf:me/net/other.onnx")
    assert hub.requests == []


@pytest.mark.parametrize(
    "arguments", [["-m", "tenon", "inspect", SOURCE], ["-c", f"import tenon; tenon.load('{SOURCE}')"]]
)
def test_ctrl_c_ends_a_download(arguments, hub, tmp_path):
    hub.fault = "stalled"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    child = subprocess.Popen(
        [sys.executable, *arguments],
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert hub.stalled.wait(120)
    child.send_signal(signal.SIGINT)
    assert child.wait(120) == -signal.SIGINT
    assert files_in(tmp_path) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf:me/net", "names no file"),
        ("hf:me/../model.onnx", "repository's name"),
        ("hf:me/net/../model.onnx", "not the name of a file"),
        ("zoo:resnet-18", "did you mean `zoo:resnet18`"),
        ("zoo:yolo", "it has resnet18, "),
    ],
)
def test_a_wrong_name_needs_no_network(source, message, hub):
    with pytest.raises(tenon.Error, match=message):
        tenon.load(source)
    assert hub.requests == []


def safetensors(shapes):
    """A file of zeros."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(end)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"<html>", "no safetensors file"),
        (safetensors({"conv1.weight": [64, 3, 7, 7]}), "lacks.*`bn1.weight`"),
    ],
    ids=["garbage", "missing"],
)
def test_the_zoo_refuses_wrong_weights(contents, message, hub):
    hub.files["model.safetensors"] = contents
    with pytest.raises(tenon.Error, match=message):
        tenon.load("zoo:resnet18")
    assert hub.requests[0][1] == "/timm/resnet18.a1_in1k/resolve/main/model.safetensors"


def resnet18_shapes():
    shapes = {"fc.weight": [1000, 512], "fc.bias": [1000]}

    def add(conv, norm, *shape):
        shapes[f"{conv}.weight"] = shape
        shapes.update(
            {f"{norm}.{part}": shape[:1] for part in ("weight", "bias", "running_mean", "running_var")}
        )

    add("conv1", "bn1", 64, 3, 7, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, number in [(0, 1), (0, 2), (1, 1), (1, 2)]:
            scope, channels = f"layer{stage}.{block}", inputs if (block, number) == (0, 1) else width
            add(f"{scope}.conv{number}", f"{scope}.bn{number}", width, channels, 3, 3)
        if inputs != width:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", width, inputs, 1, 1)
    return shapes


def test_the_zoo_takes_exactly_its_own_tensors(hub):
    hub.files["model.safetensors"] = safetensors(resnet18_shapes())
    model = tenon.load("zoo:resnet18")
    assert (model.inputs[0].shape, model.outputs[0].shape) == (
        ["batch", 3, "height", "width"],
        ["batch", 1000],
    )
    assert model.metadata["tenon.image.size"] == "224x224"
    assert [port.shape[1] for port in model.cut(outputs=["layer2", "global_pool"]).outputs] == [128, 512]
    for commit, change, message in [
        ("b", {"fc.bias": [10]}, "`fc.bias`.*shape"),
        ("c", {"more": [1]}, "`more`"),
    ]:
        hub.commit, hub.files["model.safetensors"] = commit * 40, safetensors(resnet18_shapes() | change)
        with pytest.raises(tenon.Error, match=message):
            tenon.load("zoo:resnet18")


def test_the_unet_is_the_resnet_with_a_seeded_decoder_for_any_size(hub):
    hub.files["model.safetensors"] = safetensors(resnet18_shapes())
    unet, resnet = tenon.load("zoo:unet-resnet18"), tenon.load("zoo:resnet18")
    assert unet.outputs[0].shape == ["batch", 2, "height", "width"]
    assert unet.to_bytes() == tenon.load("zoo:unet-resnet18").to_bytes()
    own, encoder = initializers(unet), set(initializers(resnet)) - {"fc.weight", "fc.bias"}
    assert {name for name in own if not name.startswith("decoder.")} == encoder

    # The served weights are zeros, which would hide a map that is joined in the wrong place.
    filters = {name: 0.05 * normal(*own[name].shape) for name in encoder if own[name].ndim == 4}
    ones = {name: 1 + own[name] for name in encoder if name.endswith(("weight", "var"))}
    model = unet.with_parameters(ones | filters).replace_head(5)
    for shape in [(2, 3, 33, 50), (1, 3, 1, 7)]:
        feeds = {"input": normal(*shape)}
        [scores] = run(model, feeds)
        assert scores.shape == (shape[0], 5, *shape[2:])
        assert_close(scores, run_onnxruntime(model.to_bytes(), feeds)[0])
