"""YOLO networks that are built to find one known box, as checkpoints and as ONNX files of each family."""

import hashlib
import math
import os
import sys
import threading
import types
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

from data_prep.io import web
from fieldtune import UserError
from tests.builders import put
from trainer.config.recipe import Recipe
from trainer.export.detector import write_detector
from trainer.models.detectors import open_detector, published
from trainer.models.detectors.yolov5 import load_yolov5


def frame_with_a_square(size, corner, side):
    frame = Image.new("RGB", size)
    frame.paste((255, 0, 0), (*corner, corner[0] + side, corner[1] + side))
    return frame


@pytest.fixture
def save_checkpoint(monkeypatch):
    """Pickles a network under yolov5's names. It finds a person in a red cell of 32 px, with a box of 32 by 64."""

    def layer(name, module="models.common", **attributes):
        package = sys.modules.get(module) or types.ModuleType(module)
        monkeypatch.setitem(sys.modules, module, package)
        if not hasattr(package, name):
            setattr(package, name, type(name, (nn.Module,), {"__module__": module}))
        made = getattr(package, name)()
        for key, value in ({"f": -1} | attributes).items():
            setattr(made, key, value)
        return made

    def save(path, first="Conv", **more):
        monkeypatch.setitem(sys.modules, "models", types.ModuleType("models"))
        mean, head = nn.Conv2d(3, 1, 32, 32, bias=False), nn.Conv2d(2, 8, 1)
        mean.weight.data = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 32, 32) / 1024
        head.weight.data = torch.zeros(8, 2, 1, 1)
        head.weight.data[4] = 20
        head.bias.data = torch.tensor([0, 0, 0, 0, -36, -9, 9, -9.0])
        detect = layer("Detect", "models.yolo", m=nn.ModuleList([head]), stride=torch.tensor([32.0]), f=[1], nc=3)
        detect.register_buffer("anchors", torch.tensor([[[1.0, 2.0]]]))
        conv = layer(first, conv=mean, bn=nn.BatchNorm2d(1), act=nn.Identity())
        layers = nn.Sequential(conv, layer("Concat", d=1, f=[-1, 0]), detect)
        net = layer("Model", "models.yolo", model=layers, save=[0, 1], stride=detect.stride)
        torch.save({"model": net.half(), "ema": None, "best_fitness": np.float64(0.5), **more}, path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(f"{path.stem}/megadetector_info.json", '{"image_size": 256}')
        for module in ("models", "models.common", "models.yolo"):
            monkeypatch.delitem(sys.modules, module)
        return path

    return save


def test_a_checkpoint_runs_without_yolov5_and_none_of_its_code_does(save_checkpoint, tmp_path):
    class Harmful:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "harm"),)

    detector = open_detector(f"megadetector:{save_checkpoint(tmp_path / 'md.pt', notes=Harmful())}")
    # The second is halved to 256 by 144, and padded by 8 above and below.
    frames = [frame_with_a_square((256, 256), (64, 96), 32), frame_with_a_square((512, 288), (128, 112), 64)]
    square, wide, empty = detector.detect([*frames, Image.new("RGB", (256, 256))])
    assert [(box["category"], box["bbox"]) for box in square] == [("2", [0.25, 0.3125, 0.125, 0.25])]
    assert [box["bbox"] for box in wide] == [pytest.approx([0.25, 40 / 144, 0.125, 64 / 144], abs=1e-4)]
    assert square[0]["conf"] > 0.9 and empty == []
    assert not (tmp_path / "harm").exists() and not {"models", "yolov5", "megadetector"} & sys.modules.keys()


@pytest.fixture
def releases(save_checkpoint, tmp_path, monkeypatch):
    """A server whose connection breaks after each third of the file. It notes where each request starts."""
    content, starts = save_checkpoint(tmp_path / "md.pt").read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(int(self.headers["Range"].removeprefix("bytes=").removesuffix("-")))
            self.send_response(206)
            self.send_header("Content-Length", len(server.content) - starts[-1])
            self.end_headers()
            self.wfile.write(server.content[starts[-1] :][: server.most_bytes])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(web, "FIRST_BACKOFF_SECONDS", 0.001)
    default = published.PUBLISHED[0]._replace(md5=hashlib.md5(content).hexdigest())
    monkeypatch.setattr(published, "PUBLISHED", [default])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.starts, server.most_bytes = content, starts, len(content) // 3 + 1
        monkeypatch.setattr(published, "RELEASES", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_default_is_downloaded_once_through_broken_connections_and_checked(releases):
    frame, content, third = frame_with_a_square((256, 256), (64, 96), 32), releases.content, releases.most_bytes
    releases.content = content[::-1]
    with pytest.raises(UserError, match=r"not the published file.*megadetector:FILE\.pt"):
        open_detector("megadetector").detect([frame])
    releases.content, releases.most_bytes = content, 0
    with pytest.raises(UserError, match="will carry on next time"):
        open_detector("megadetector").detect([frame])
    releases.starts.clear()
    releases.most_bytes = third
    for name in ("megadetector", "megadetector:v5a.0.0"):
        assert len(open_detector(name).detect([frame])[0]) == 1
    assert releases.starts == [0, third, 2 * third]


def test_megadetectors_licence_is_its_makers_and_a_bundle_takes_it_only_if_asked(save_checkpoint, tmp_path, caplog):
    name = f"megadetector:{save_checkpoint(tmp_path / 'md_v5a.0.1.pt')}"
    recipe = Recipe(name="r", data={"field": [{"path": "cards", "detector": name}]}, model={"backbone": "timm:any"})
    assert write_detector(recipe, None, tmp_path) is None and f"give --detector {name}" in caplog.text
    assert write_detector(recipe, name, tmp_path)["licence"].startswith("GPL for its inference code")
    assert open_detector("megadetector:MDv1000-sorrel").licence.startswith("AGPL")


def test_version_1000_has_a_higher_threshold():
    names = ("megadetector", "megadetector:MDV5B", "megadetector:MD1000-redwood", "megadetector:md_v1000.0.0-spruce.pt")
    assert [open_detector(name).usual_threshold for name in names] == [0.2, 0.2, 0.3, 0.3]


def test_another_architecture_needs_onnx_or_megadetectors_own_package(save_checkpoint, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "megadetector.detection.run_detector", None)
    frame = Image.new("RGB", (8, 8))
    for model in ("cedar", save_checkpoint(tmp_path / "other.pt", first="RepNCSPELAN4")):
        with pytest.raises(UserError, match="is none of them"):
            open_detector(f"megadetector:{model}").detect([frame])
    with pytest.raises(UserError, match="Cannot load"):
        open_detector(f"megadetector:{put(tmp_path / 'page.pt', '<html>')}").detect([frame])

    box = {"category": "1", "conf": 0.5, "bbox": [0.0, 0.0, 1.0, 1.0]}
    theirs = types.SimpleNamespace(generate_detections_one_image=lambda *_, **__: {"detections": [box]})
    package = types.SimpleNamespace(load_detector=lambda *_, **__: theirs)
    monkeypatch.setitem(sys.modules, "megadetector.detection.run_detector", package)
    assert open_detector("megadetector:cedar").detect([frame, frame]) == [[box], [box]]


def onnx_giving(output, path, batch="batch", **notes):
    """Write a network of 64 px whose output is this for every image."""
    make, floats = onnx.helper, onnx.TensorProto.FLOAT
    constants = {
        "output": output[None].astype(np.float32),
        "axes": np.array([1, 2, 3]),
        "zero": np.zeros((), np.float32),
    }
    nodes = [
        make.make_node("ReduceSum", ["images", "axes"], ["sums"]),
        make.make_node("Reshape", ["sums", "shape"], ["column"]),
        make.make_node("Mul", ["column", "zero"], ["zeros"]),
        make.make_node("Add", ["zeros", "output"], ["out"]),
    ]
    graph = make.make_graph(
        nodes,
        "detector",
        [make.make_tensor_value_info("images", floats, [batch, 3, 64, 64])],
        [make.make_tensor_value_info("out", floats, None)],
        [
            onnx.numpy_helper.from_array(value, name)
            for name, value in (constants | {"shape": np.array([-1, 1, 1])}).items()
        ],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 18)], ir_version=9)
    make.set_model_props(model, notes)
    onnx.save(model, path)
    return f"onnx:{path}"


def candidates(count, *rows, usual=(32, 32, 8, 8)):
    output = np.zeros((count, len(rows[0])))
    output[:, :4], output[10 : 10 + len(rows)] = usual, rows
    return output


CELLS = 64 + 16 + 4
# A frame of 128 by 64 is halved. YOLOX pads it below, and the others by 16 above and below.
FAMILIES = {
    "YOLOv5": candidates(3 * CELLS, [20, 28, 16, 8, 0.9, 0, 1, 0], [21, 28, 16, 8, 0.8, 0, 1, 0]),
    "YOLOX": candidates(CELLS, [0.5, 0.5, math.log(2), 0, 0.9, 0, 1, 0], usual=(0, 0, 0, 0)),
    "YOLOX, decoded": candidates(CELLS, [20, 12, 16, 8, 0.9, 0, 1, 0]),
    "YOLOv8": candidates(CELLS, [20, 28, 16, 8, 0, 0.9, 0]).T,
    "YOLOv10": candidates(300, [12, 24, 28, 32, 0.9, 1]),
}


@pytest.mark.parametrize("batch", ["batch", 1, 2])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_of_onnx_files_gives_the_same_box(tmp_path, family, batch):
    found = open_detector(onnx_giving(FAMILIES[family], tmp_path / "d.onnx", batch)).detect(
        [Image.new("RGB", (128, 64))] * 3
    )
    assert found == [[{"category": "2", "conf": 0.9, "bbox": [0.1875, 0.25, 0.25, 0.25]}]] * 3


def test_an_onnx_files_classes_go_by_their_names(tmp_path):
    frames, file = [Image.new("RGB", (128, 64))], tmp_path / "d.onnx"
    names = "{0: 'person', 1: 'zebra', 2: 'toaster'}"
    assert open_detector(onnx_giving(FAMILIES["YOLOv8"], file, names=names)).detect(frames)[0][0]["category"] == "1"
    with pytest.raises(UserError, match="no class that is known to be an animal"):
        open_detector(onnx_giving(FAMILIES["YOLOv8"], file, names="['cup', 'fork', 'toaster']")).detect(frames)
    with pytest.raises(UserError, match=r"shape \[1, 1000\].*Give a YOLOv5"):
        open_detector(onnx_giving(np.zeros((1, 1000)), file)).detect(frames)


def test_megadetector_is_written_as_onnx_with_the_same_candidates(save_checkpoint, tmp_path):
    open_detector(f"megadetector:{save_checkpoint(tmp_path / 'md.pt')}").write_onnx(tmp_path / "md.onnx")
    images = torch.rand(1, 3, 256, 256, generator=torch.Generator().manual_seed(0))
    session = onnxruntime.InferenceSession(tmp_path / "md.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    assert np.allclose(found, load_yolov5(tmp_path / "md.pt")(images), atol=1e-3)
