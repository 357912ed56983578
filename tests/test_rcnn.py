import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.config import get_cfg, instantiate
from detectron2.layers import ROIAlign
from detectron2.modeling import build_model
from detectron2.modeling.roi_heads.mask_head import mask_rcnn_inference, mask_rcnn_loss
from detectron2.modeling.roi_heads.roi_heads import select_foreground_proposals
from detectron2.structures import pairwise_iou
from detectron2.utils.events import EventStorage
from helpers import build, example, run_cli, small_config
from torch.testing import assert_close

from priorseg.checkpoint import read_model
from priorseg.checkpoint.starts import MSRA, read_start
from priorseg.checkpoint.weights import initialize
from priorseg.config import apply_overrides, get_config
from priorseg.config.editing import get_conventions
from priorseg.engine import evaluate, parameter_groups
from priorseg.modeling import ResNet
from priorseg.modeling.backbones.global_context import GlobalContext
from priorseg.workflows.info import describe_config

ZOO = {
    "faster_rcnn_r50": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "mask_rcnn_r50": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "cascade_mask_rcnn_r50": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
}


def zoo_model(name, file):
    """Detectron2's model with random weights, also saved as its model zoo saves them."""
    from detectron2 import model_zoo

    cfg = get_cfg()
    cfg.merge_from_file(model_zoo.get_config_file(ZOO[name]))
    cfg.MODEL.DEVICE = "cpu"
    model = build_model(cfg)
    for key, value in model.state_dict().items():
        if key.endswith(("stem.conv1.norm.weight", "conv3.norm.weight")):
            value.fill_(0.02 if "stem" in key else 0.2)  # keeps the activations near 1
        elif key.endswith("cls_score.bias"):
            value[[2, 17]] = 3.0
        elif key.endswith("mask_head.predictor.weight"):
            value.normal_(std=0.1)
    arrays = {key: value.numpy() for key, value in model.state_dict().items()}
    arrays["proposal_generator.anchor_generator.cell_anchors.0"] = np.zeros((3, 4), np.float32)
    file.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}))
    return model


@pytest.mark.parametrize("name", ZOO)
def test_a_zoo_checkpoint_gives_detectron2s_detections_and_losses(name, tmp_path):
    theirs = zoo_model(name, tmp_path / "zoo.pkl")
    run_cli("convert", tmp_path / "zoo.pkl", "--config", name, "--out", tmp_path / "m.pth")
    ours, card = read_model(tmp_path / "m.pth")
    assert (card.classes[2], card.category_ids[-1]) == ("car", 90)
    assert card.preprocessing["image_format"] == "BGR"
    batch = [example(size=(75, 100)) | {"height": 150, "width": 200}]

    with torch.no_grad():
        mine, expected = (model.eval()(batch)[0]["instances"] for model in (ours, theirs))
    assert len(mine) == len(expected) > 10
    assert_close(mine.scores, expected.scores, rtol=1e-4, atol=1e-5)
    # Scores that tie to rounding may swap places.
    same_class = mine.pred_classes[:, None] == expected.pred_classes
    iou, twin = (pairwise_iou(mine.pred_boxes, expected.pred_boxes) * same_class).max(1)
    assert iou.min() > 0.999
    if "mask" in name:
        assert (
            mine.pred_masks != expected.pred_masks[twin]
        ).sum() < expected.pred_masks.sum() / 1e3

    losses = []
    for model in (ours, theirs):
        torch.manual_seed(0)
        with EventStorage(), torch.no_grad():
            losses.append(model.train()(batch))
    if "cascade" in name:
        losses[0]["loss_mask"] = 3 * losses[0]["loss_mask_stage0"]
    assert_close({key: losses[0][key] for key in losses[1]}, losses[1], rtol=1e-4, atol=1e-6)


def test_a_zoo_checkpoint_starts_a_model_of_other_classes(tmp_path):
    theirs = zoo_model("mask_rcnn_r50", tmp_path / "zoo.pkl")
    torch.save({"model": theirs.state_dict()}, tmp_path / "fine_tuned.pth")
    assert read_start(str(tmp_path / "fine_tuned.pth"), "first").conventions == MSRA

    cfg, start = get_config("gcnet_r50"), read_start(str(tmp_path / "zoo.pkl"), "first")
    cfg.model.roi_heads.num_classes = 2
    ours = instantiate(cfg.model)
    initialize(ours, start.state, "zoo", ["balloon", "car"], start.classes)
    mine, given = ours.roi_heads, theirs.roi_heads
    assert_close(
        mine.box_predictor.cls_score.weight[1:], given.box_predictor.cls_score.weight[[2, 80]]
    )
    assert_close(
        mine.box_predictor.bbox_pred.weight[4:], given.box_predictor.bbox_pred.weight[8:12]
    )
    assert_close(mine.mask_head.predictor.weight[1], given.mask_head.predictor.weight[2])
    assert_close(mine.mask_head.deconv.weight, given.mask_head.deconv.weight)


def test_eval_only_takes_a_zoo_checkpoints_preprocessing_and_classes(scenes, tmp_path, monkeypatch):
    zoo_model("faster_rcnn_r50", tmp_path / "zoo.pkl")
    monkeypatch.setattr("priorseg.engine.run.Scorer", lambda cfg: lambda _model: cfg)
    cfg = get_config("faster_rcnn_r50")
    cfg.dataloader.test.dataset.names = str(scenes)
    cfg.train.init_checkpoint = str(tmp_path / "zoo.pkl")
    cfg = evaluate(cfg)
    assert (get_conventions(cfg), cfg.dataloader.classes.names[2]) == (MSRA, "car")


def test_convert_overwrites_nothing(tmp_path):
    zoo_model("faster_rcnn_r50", tmp_path / "zoo.pkl")
    (tmp_path / "m.pth").write_text("trained")
    run_cli(
        "convert",
        tmp_path / "zoo.pkl",
        "--config faster_rcnn_r50 --out",
        tmp_path / "m.pth",
        status=2,
    )
    assert (tmp_path / "m.pth").read_text() == "trained"


def test_only_imagenet_weights_learn_slowly():
    model = build(small_config("gcnet_r50", ["sodet"]))
    rates = {
        id(x): group["lr"] for group in parameter_groups(model, 1, 0.25) for x in group["params"]
    }
    resnet = model.second.backbone.bottom_up
    stem, last = resnet.stem.conv1, resnet.res3[0].conv2
    weights = (stem.weight, stem.extra_weight, last.weight, last.activation.attention.weight)
    assert [rates[id(x)] for x in weights] == [0.25, 1, 0.25, 1]
    assert len(rates) == len(list(model.second.parameters()))


def test_each_cascade_stage_trains_its_masks_on_its_own_proposals(monkeypatch):
    model = build(
        small_config("cascade_mask_rcnn_r50", ["glrdn"], ["model.glrdn.start_fraction=0"])
    )
    heads, stages, inputs = model.train().roi_heads, [], example()
    for head in heads.mask_head:
        torch.nn.init.normal_(head.predictor.weight)
    run_stage = heads._run_stage
    monkeypatch.setattr(heads, "_run_stage", lambda *x: stages.append(x) or run_stage(*x))
    with EventStorage():
        losses, truth = model([inputs]), inputs["instances"]
        for (features, proposals, stage), least in zip(stages, (0.5, 0.6, 0.7), strict=True):
            [objects], _ = select_foreground_proposals(proposals, 3)
            iou, nearest = pairwise_iou(objects.proposal_boxes, truth.gt_boxes).max(1)
            assert iou.min() >= least
            objects.gt_masks = truth.gt_masks[nearest]
            logits = heads.mask_head[stage].layers(
                heads.mask_pooler(features, [objects.proposal_boxes])
            )
            assert_close(3 * losses[f"loss_mask_stage{stage}"], mask_rcnn_loss(logits, [objects]))
            targets = objects.gt_masks.crop_and_resize(objects.proposal_boxes.tensor, 28)
            own = logits[range(len(objects)), objects.gt_classes].sigmoid()
            assert_close(3 * losses[f"loss_glrdn_stage{stage}"], model.glrdn(own, targets).mean())


@torch.no_grad()
def test_the_cascade_averages_its_heads_probabilities_on_the_final_boxes():
    model, batch = build(small_config("cascade_mask_rcnn_r50")).eval(), [example()]
    heads, masks = model.roi_heads, []
    for head in heads.mask_head:
        torch.nn.init.normal_(head.predictor.weight)
    [found] = model.inference(batch, do_postprocess=False)
    ours, maps = found.pred_masks, model.backbone(model.preprocess_image(batch).tensor)
    pooled = heads.mask_pooler([maps[x] for x in heads.mask_in_features], [found.pred_boxes])
    for head in heads.mask_head:
        mask_rcnn_inference(head.layers(pooled), [found])
        masks.append(found.pred_masks)
    assert len(found) > 0
    assert_close(ours, sum(masks) / 3)


@torch.no_grad()
def test_sodets_map_of_a_mask_rcnn_is_the_union_of_its_masks():
    model, batch = build(small_config("mask_rcnn_r50", ["sodet"])).eval(), [example()]
    torch.nn.init.normal_(model.first.roi_heads.mask_head.predictor.weight)
    found = model.first(batch)[0]["instances"]
    model.min_score = float(found.scores[11])
    union = found.pred_masks[found.scores >= model.min_score].any(0)
    [prior] = model.prior_maps(batch)
    assert 0 < union.float().mean() < 1
    assert prior[union].min() >= 0.5 - 1e-6 >= prior[~union].max() - 2e-6


@pytest.mark.parametrize("name", ["mask_rcnn_r50", "cascade_mask_rcnn_r50"])
def test_boxes_scores_and_losses_stay_float32_in_mixed_precision(name):
    model, pooled_types = build(small_config(name)), set()
    for align in (x for x in model.modules() if isinstance(x, ROIAlign)):
        # The boxes are rounded to this type.
        align.register_forward_pre_hook(lambda _, inputs: pooled_types.add(inputs[0].dtype))
    with torch.autocast("cpu", torch.bfloat16), EventStorage():
        losses, [found] = model.train()([example()]), model.eval()([example()])
    assert {x.dtype for x in (*losses.values(), found["instances"].scores)} == {torch.float32}
    assert pooled_types == {torch.float32}


@pytest.mark.parametrize("depth", [18, 50])
def test_a_fresh_global_context_block_changes_nothing(depth):
    plain = ResNet(depth=depth, width=8)
    with_context = ResNet(depth=depth, width=8, context_stages=["res3", "res4", "res5"])
    assert with_context.load_state_dict(plain.state_dict(), strict=False).missing_keys
    x = torch.randn(2, 3, 64, 96)
    assert_close(with_context(x), plain(x), rtol=0, atol=0)


def test_global_context_by_its_equation():
    block, x = GlobalContext(16, 1 / 4), torch.randn(2, 16, 5, 7)
    first, norm, _, last = block.transform
    torch.nn.init.normal_(last.weight)
    shares = torch.einsum("c,bchw->bhw", block.attention.weight[0], x).exp()
    context = torch.einsum("bhw,bchw->bc", shares / shares.sum((1, 2), keepdim=True), x)
    added = last(F.layer_norm(first(context), [4], norm.weight, norm.bias).relu())
    assert_close(block(x), x + added[..., None, None], rtol=1e-4, atol=1e-5)


# Cao et al.'s Mask R-CNN R50 has 44.4 M parameters; 46.9 M at ratio 1/16, and 54.4 M at 1/4.
@pytest.mark.parametrize(("ratio", "added"), [(1 / 16, 2.5), (1 / 4, 10.0)])
def test_gcnets_parameters_are_its_papers(ratio, added):
    cfg = get_config("gcnet_r50")
    apply_overrides(cfg, [f"model.backbone.bottom_up.context_ratio={ratio}"])
    plain, ours = (describe_config(x)["all_parameters"] for x in (get_config("mask_rcnn_r50"), cfg))
    assert (ours - plain) / 1e6 == pytest.approx(added, abs=0.05)
