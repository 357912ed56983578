import json
import os
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import instantiate
from helpers import ROOT, run_cli, tiny_model
from torch.testing import assert_close

import priorseg
from priorseg.checkpoint import ModelCard, read_model, write_model
from priorseg.checkpoint.starts import MSRA, TORCHVISION, read_start
from priorseg.checkpoint.trusted import build
from priorseg.checkpoint.weights import initialize
from priorseg.config import get_config
from priorseg.errors import UserError
from priorseg.modeling import FCOSCriterion


def tampered(run, tmp_path, change):
    content = torch.load(run / "step1/model_best.pth", weights_only=True)
    change(content)
    torch.save(content, tmp_path / "m.pth")
    return tmp_path / "m.pth"


@pytest.mark.parametrize("name", ["model_best.pth", "model_final.pth"])
def test_a_model_file_is_plain_data_and_a_detectron2_checkpoint(run, name):
    content = torch.load(run / name, weights_only=True)
    card = content["priorseg"]
    assert (card["format_version"], card["classes"], card["category_ids"]) == (
        2,
        ["disc", "triangle", "star"],
        [1, 2, 3],
    )
    assert str(run) not in json.dumps(card)
    model = instantiate(get_config(run / "config.yaml").model)
    DetectionCheckpointer(model).load(str(run / name))
    assert_close(model.state_dict(), content["model"], rtol=0, atol=0)


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("tests/format_*/*.json")), ids=lambda x: f"{x.parent.name}-{x.stem}"
)
def test_a_released_model_file_still_opens(tmp_path, file):
    """Each json is a released file's card and the shapes of its weights. Never edit one."""
    released = json.loads(file.read_text())
    weights = {name: torch.ones(shape) for name, shape in released["shapes"].items()}
    torch.save({"model": weights, "priorseg": released["card"]}, tmp_path / "m.pth")
    model, card = read_model(tmp_path / "m.pth")
    assert all((x == 1).all() for x in model.state_dict().values())
    assert priorseg.load(tmp_path / "m.pth").classes == card.classes == ["disc", "triangle", "star"]


def test_a_released_runs_config_still_trains(tmp_path, scenes):
    released = (ROOT / "tests/format_2/config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(released.replace("DATA", str(scenes / "train.json")))
    run_cli("train", tmp_path / "config.yaml", "--out", tmp_path / "run")
    pinned = json.loads((ROOT / "tests/format_2/mobilenet.json").read_text())["card"]
    architecture = read_model(tmp_path / "run")[1].architecture
    assert architecture == pinned["architecture"]


@pytest.mark.parametrize(
    "target",
    [
        "os.mkdir",
        "antigravity.fly",
        "torch.fx.GraphModule",
        "priorseg.checkpoint.load_model",
        "priorseg.modeling.backbones.imagenet.os.mkdir",
        "priorseg.modeling.backbones.imagenet.Path",
        "priorseg.modeling.backbones.imagenet.replaced_atomically",
        "detectron2.modeling.MMDetBackbone",
        {"_target_": "builtins.eval"},
    ],
)
def test_a_file_can_name_only_model_and_transform_classes(run, tmp_path, target):
    call = {"_target_": target, "path": str(tmp_path / "ran")}
    for change in (
        lambda x: x["priorseg"]["architecture"]["head"].update(depth=[{"nested": call}]),
        lambda x: x["priorseg"]["preprocessing"].update(augmentations=[call]),
    ):
        with pytest.raises(UserError, match="not a model or transform class"):
            priorseg.load(tampered(run, tmp_path, change))
    assert not (tmp_path / "ran").exists()


def test_nothing_in_a_starting_file_is_instantiated(run, scenes, tmp_path):
    call = {"_target_": "os.mkdir", "path": str(tmp_path / "ran")}
    for change in (
        lambda x: x["priorseg"]["architecture"].update(pixel_mean=[call]),
        lambda x: x["priorseg"]["preprocessing"].update(image_format=call),
        lambda x: x["priorseg"].update(category_ids=[call] * 3),
    ):
        file = tampered(run, tmp_path, change)
        run_cli(
            "train condinst_tiny --data",
            scenes,
            "--init",
            file,
            "--out",
            tmp_path / "run",
            status=2,
        )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["m.pth", "m.pkl"])
def test_a_pickle_that_calls_a_function_is_refused(tmp_path, name):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name == "m.pkl" else torch.save)({"model": Call()}, file)
    with pytest.raises(UserError, match="could run code"):
        read_start(str(tmp_path / name), "first")
    assert not (tmp_path / "ran").exists()


class MyCriterion(FCOSCriterion):
    pass


def test_ones_own_class_needs_trust():
    description = {"_target_": f"{__name__}.MyCriterion"}
    assert isinstance(build(description, trust=[MyCriterion]), MyCriterion)
    with pytest.raises(UserError, match="trust="):
        build(description)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x["priorseg"].update(format_version=3), "format version 3"),
        (lambda x: x.pop("priorseg"), "priorseg convert"),
        (lambda x: x["model"].pop("head.box.bias"), "not in the file, such as head.box.bias"),
        (lambda x: x["model"].update(stray=torch.ones(1)), "not in the model, such as stray"),
        (lambda x: x["model"].update({"head.box.bias": torch.ones(5)}), "another shape"),
    ],
)
def test_a_file_that_does_not_fit_is_an_error(run, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        priorseg.load(tampered(run, tmp_path, change))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file, card = tmp_path / "m.pth", ModelCard({}, [], [], {})
    file.write_text("old")
    with pytest.raises((pickle.PicklingError, AttributeError)):
        write_model(file, {}, card, unpicklable=lambda: 0)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_class_layers_keep_the_rows_of_shared_classes():
    source, model = tiny_model(["sgfem"]), tiny_model(["sgfem"], ["model.head.num_classes=2"])
    fresh = model.head.classifier.weight.clone()
    initialize(model, source.state_dict(), "source", ["new", "a"], ["a", "b", "c"])
    assert torch.equal(
        model.head.classifier.weight, torch.stack([fresh[0], source.head.classifier.weight[0]])
    )
    assert torch.equal(model.head.box.weight, source.head.box.weight)


@pytest.mark.parametrize(
    "lost", ["backbone.bottom_up.res4.0.conv1.weight", "backbone.bottom_up", "head.box.weight"]
)
def test_a_start_with_a_hole_in_it_is_an_error(lost):
    state = {k: v for k, v in tiny_model().state_dict().items() if not k.startswith(lost)}
    with pytest.raises(UserError, match=f"not in the file, such as {lost}"):
        initialize(tiny_model(), state, "source", ["a", "b", "c"], None)


@pytest.mark.parametrize(("depth", "suffix"), [(18, "safetensors"), (50, "pth")])
@torch.no_grad()
def test_a_torchvision_resnet_gives_the_same_features(tmp_path, depth, suffix):
    theirs = getattr(torchvision.models, f"resnet{depth}")()
    theirs(torch.randn(4, 3, 64, 64))  # moves the norms' statistics
    file = str(tmp_path / f"resnet.{suffix}")
    (torch.save if suffix == "pth" else safetensors.torch.save_file)(
        theirs.eval().state_dict(), file
    )
    model, start = instantiate(get_config(f"fcos_r{depth}").model), read_start(file, "first")
    initialize(model, start.state, file, [], None)
    x = torch.randn(1, 3, 96, 128)
    expected = torch.nn.Sequential(*list(theirs.children())[:-2])(x)
    assert_close(
        model.backbone.bottom_up(x)["res5"], expected, rtol=1e-3, atol=1e-3 * float(expected.max())
    )
    assert start.conventions == TORCHVISION


def test_an_msra_pickle_loads_as_detectron2_loads_it(tmp_path):
    ours, theirs = (instantiate(get_config("fcos_r50_original").model) for _ in range(2))
    blobs = {"fc1000_w": np.zeros((10, 2048), np.float32), "conv1_b": np.zeros(64, np.float32)}
    for name, conv in ours.backbone.bottom_up.named_modules():
        if isinstance(conv, torch.nn.Conv2d):
            *block, layer = name.split(".")
            branch = {"shortcut": "1", "conv1": "2a", "conv2": "2b", "conv3": "2c"}[layer]
            kernel = "conv1" if block == ["stem"] else f"{'_'.join(block)}_branch{branch}"
            norm = "res_conv1" if block == ["stem"] else kernel
            blobs[f"{kernel}_w"] = torch.rand(conv.weight.shape).numpy()
            blobs |= {f"{norm}_bn_{x}": torch.rand(conv.out_channels).numpy() for x in "sb"}
    file = tmp_path / "R-50.pkl"
    file.write_bytes(pickle.dumps(blobs, protocol=2))

    start = read_start(str(file), "first")
    initialize(ours, start.state, file, [], None)
    DetectionCheckpointer(theirs).load(str(file))
    assert_close(
        ours.backbone.bottom_up.state_dict(),
        theirs.backbone.bottom_up.state_dict(),
        rtol=0,
        atol=2e-5,
    )
    assert start.conventions == MSRA
