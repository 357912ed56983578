import pytest
import timm
import torch
from detectron2.config import instantiate
from detectron2.utils.events import EventStorage
from helpers import build, example, run_cli
from safetensors.torch import save_file
from torch.testing import assert_close

import priorseg
from priorseg.config import add_priors, get_config, set_backbone
from priorseg.errors import UserError
from priorseg.modeling import TimmBackbone
from priorseg.modeling.backbones.imagenet import timm_backbone_weights


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ("condinst_fast", "mobilenetv3_small_050"),
        ("condinst_fast", "convnext_atto"),
        ("condinst_fast", "swin_tiny_patch4_window7_224"),
        ("fcos_r18", "regnetx_002"),
        ("condinst_r18", "resnet10t"),
    ],
)
def test_it_trains_with_its_early_layers_and_its_statistics_frozen(config, name):
    cfg = get_config(config)
    set_backbone(cfg, name)
    if config != "fcos_r18":
        add_priors(cfg, ["sodet"])
    model = build(cfg).train()
    backbone = getattr(model, "second", model).backbone.bottom_up
    before = {key: x.clone() for key, x in backbone.named_buffers()}
    with EventStorage():
        sum(model([example()]).values()).backward()
    assert_close(dict(backbone.named_buffers()), before)
    weights = [x for key, x in backbone.named_parameters() if "extra" not in key]
    assert not weights[0].requires_grad and weights[-1].requires_grad
    assert all(x.grad is not None for x in model.parameters() if x.requires_grad)


def test_a_local_classifiers_weights_and_normalization_carry_over(scenes, tmp_path):
    """This network's weights take pixels from -1 to 1, and not ImageNet's usual statistics."""
    name = "mobilenetv4_conv_small_050.e3000_r224_in1k"
    classifier = timm.create_model(name).eval()
    save_file(classifier.state_dict(), tmp_path / "start.safetensors")
    run_cli(
        f"train condinst_fast --backbone {name} --size 96 --data",
        *(scenes, "--init", tmp_path / "start.safetensors", "--out", tmp_path / "run"),
        "train.max_iter=2 optimizer.lr=0.0",
    )
    model = priorseg.load(tmp_path / "run", "cpu", "float32").model
    pixels = torch.randint(256, (3, 64, 96), dtype=torch.uint8)
    ours = model.backbone.bottom_up(model.preprocess([{"image": pixels}]))
    theirs = classifier.forward_intermediates(pixels[None] / 127.5 - 1, intermediates_only=True)
    assert_close(list(ours.values()), theirs[1:], rtol=1e-3, atol=1e-4)
    run_cli("export", tmp_path / "run", "--format torchscript --out", tmp_path)


@pytest.mark.parametrize(
    ("config", "name", "message"),
    [
        ("condinst_fast", "convnext_ato", "Did you mean convnext_atto"),
        ("condinst_fast", "vit_tiny_patch16_224", "with a pyramid"),
        ("mask_rcnn_r50", "resnet18", "Only an FCOS or a CondInst"),
    ],
)
def test_what_cannot_be_a_backbone_is_refused(config, name, message):
    with pytest.raises(UserError, match=message):
        set_backbone(get_config(config), name)


@pytest.mark.parametrize("name", ["hf-hub:timm/resnet18.a1_in1k", "local-dir:."])
def test_a_model_file_cannot_choose_what_is_fetched(name):
    with pytest.raises(UserError, match="timm has no model"):
        instantiate({"_target_": TimmBackbone, "name": name})


@pytest.mark.parametrize("name", ["resnetv2_18", "densenet121", "resnet10t"])
def test_folding_changes_no_output_where_a_norm_comes_first(name):
    backbone, images = TimmBackbone(name=name).eval(), torch.randn(1, 3, 96, 64)
    for norm in (x for x in backbone.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.running_mean.normal_(0, 0.1)
    before = backbone(images)
    backbone.fold_for_good(torch.float32)
    assert_close(backbone(images), before, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("other", ["resnet10t", "resnet34"])
def test_another_networks_weights_are_refused(other):
    with pytest.raises(UserError, match="does not hold timm's weights for resnet18"):
        timm_backbone_weights("resnet18", timm.create_model(other).state_dict())


def test_a_convnext_exports_but_not_in_int8(scenes, tmp_path, capsys):
    flags = "--backbone convnext_atto --size 64 train.init_checkpoint='' train.max_iter=1"
    run_cli("train condinst_fast", flags, "--data", scenes, "--out", tmp_path)
    run_cli("export", tmp_path, "--format torchscript --out", tmp_path)
    assert priorseg.load(tmp_path / "model.ts").classes == ["disc", "triangle", "star"]
    run_cli(
        "export", tmp_path, "--format openvino --int8 --data", scenes, "--out", tmp_path, status=2
    )
    assert "depthwise" in capsys.readouterr().err
