import itertools
import math

import pytest
import torch
from detectron2.structures import Boxes, PolygonMasks, pairwise_iou
from helpers import example, tiny_model
from torch.testing import assert_close

from priorseg.checkpoint import read_model
from priorseg.config import add_priors, apply_overrides, get_config, shipped_configs
from priorseg.data import read_rgb
from priorseg.modeling import DetectionSelector
from priorseg.modeling.dense.structures import DenseOutputs, GroundTruth
from priorseg.ops.grids import pyramid_points
from priorseg.workflows.info import describe_config

ORIGINAL = [
    "model.criterion.center_radius=null",
    "model.criterion.box_loss=iou",
    "model.decoder.activation=exp",
    "model.head.centerness_from=class",
]
COMBINATIONS = [
    (x, True) for n in range(4) for x in itertools.combinations(["sgfem", "glrdn", "sodet"], n)
]
COMBINATIONS += [((), False), (("sgfem",), False)]
DEVICES = [
    "cpu",
    pytest.param(
        "cuda",
        marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")],
    ),
]


@pytest.mark.parametrize(
    ("depth", "parameters", "gmacs"), [(18, 19.1, 155.6), (50, 32.0, 200.6), (101, 51.0, 276.6)]
)
def test_the_thesis_table_3_1(depth, parameters, gmacs):
    cfg = get_config("fcos_r50_original")
    apply_overrides(cfg, [f"model.backbone.bottom_up.depth={depth}"])
    plain = describe_config(cfg)
    add_priors(cfg, ["sgfem"])
    fused = describe_config(cfg)
    assert (plain["parameters"] / 1e6, plain["gmacs"]) == pytest.approx(
        (parameters, gmacs), rel=0.01
    )
    assert (fused["parameters"] - plain["parameters"]) / 1e6 == pytest.approx(7.488, rel=0.01)
    assert fused["gmacs"] - plain["gmacs"] == pytest.approx(42.75, rel=0.01)


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_builds_the_model_of_its_name(name):
    facts = describe_config(get_config(name))
    name = name.replace("gcnet", "mask_rcnn").replace("condinst_fast", "fast_condinst")
    assert facts["model"].lower() in name.replace("_", "")
    assert bool(facts["priors"]) == name.endswith("_priors")


@pytest.mark.parametrize(("priors", "masks"), COMBINATIONS)
@pytest.mark.parametrize("objects", [(0, 0), (0, 2)])
def test_images_without_objects(priors, masks, objects):
    model = tiny_model(
        priors, ["model.glrdn.start_fraction=0"] * ("glrdn" in priors), masks
    ).train()
    losses = model([example() if count else example(boxes=()) for count in objects])
    sum(losses.values()).backward()
    assert set(losses) - {"loss_fcos_cls", "loss_fcos_loc", "loss_fcos_ctr"} == {
        name
        for name, there in [
            ("loss_mask", masks),
            ("loss_sgfem_aux", "sgfem" in priors),
            ("loss_glrdn", "glrdn" in priors),
        ]
        if there
    }
    assert (losses["loss_fcos_loc"] > 0) == any(objects)
    # DistributedDataParallel hangs on a rank where a parameter gets no gradient.
    assert all(
        x.grad is not None and x.grad.isfinite().all()
        for x in model.parameters()
        if x.requires_grad
    )

    found = model.eval()([{"image": example()["image"], "height": 30, "width": 40}])[0]["instances"]
    assert len(found) == 0
    assert not masks or found.pred_masks.shape == (0, 30, 40)


def test_the_original_recipes_losses_by_their_definition():
    boxes = [(4, 6, 150, 140), (40, 30, 90, 70), (50, 40, 80, 60)]
    model, batch = tiny_model(overrides=ORIGINAL, masks=False).train(), [example(boxes, (150, 160))]
    model.decoder.scales.data = torch.tensor([1.2, 1.9, 1, 1, 1])
    dense = model.dense(model.preprocess(batch))
    raw = model.head(dense.features)["box"][1][0, :, 0, 0]
    assert_close(dense.distances[0, dense.points.levels == 1][0], (1.9 * raw).exp())

    ranges, box_loss, centerness_loss, weights = [0, 64, 128, 256, 512, math.inf], 0, 0, []
    labels = torch.zeros_like(dense.class_logits[0])
    for p, ((x, y), level) in enumerate(
        zip(dense.points.xy.tolist(), dense.points.levels, strict=True)
    ):
        for label in (2, 1, 0):  # smallest first
            left, top, right, bottom = boxes[label]
            sides = (x - left, y - top, right - x, bottom - y)
            if min(sides) > 0 and ranges[level] <= max(sides) <= ranges[level + 1]:
                labels[p, label] = 1
                c = math.sqrt(
                    min(sides[::2]) / max(sides[::2]) * min(sides[1::2]) / max(sides[1::2])
                )
                guess = Boxes(
                    torch.tensor([[x, y, x, y]])
                    + dense.distances[0, p] * torch.tensor([-1, -1, 1, 1])
                )
                box_loss -= (
                    c * pairwise_iou(guess, Boxes(torch.tensor([boxes[label]]))).log().item()
                )
                q = dense.quality_logits[0, p].sigmoid().item()
                centerness_loss -= c * math.log(q) + (1 - c) * math.log(1 - q)
                weights.append(c)
                break
    q = dense.class_logits[0].sigmoid()
    focal = (
        -(labels * 0.25 * (1 - q) ** 2 * q.log() + (1 - labels) * 0.75 * q**2 * (1 - q).log())
        .sum()
        .item()
    )
    expected = {
        "loss_fcos_cls": focal / len(weights),
        "loss_fcos_loc": box_loss / sum(weights),
        "loss_fcos_ctr": centerness_loss / len(weights),
    }
    assert labels.sum(0).min() > 0
    assert {name: x.item() for name, x in model(batch).items()} == pytest.approx(expected, rel=2e-3)


def test_centre_sampling_follows_the_masks_centroid():
    model, instances = tiny_model(), example([(0, 0, 60, 60)])["instances"]
    instances.gt_centers = torch.tensor([[18.0, 42.0]])
    points = pyramid_points([torch.empty(10, 10)], [8])
    labels = model.criterion.assign(points, GroundTruth.of([instances], "cpu")).labels[0]
    assert points.xy[labels == 0].tolist() == [[x, y] for y in (36, 44, 52) for x in (12, 20, 28)]


def test_polygons_from_detectron2s_own_mapper_train_alike():
    model, inputs = tiny_model().train(), example([(10, 12, 50, 44)])
    from_bitmask = model([inputs])
    inputs["instances"].gt_masks = PolygonMasks([[[10, 12, 50, 12, 50, 44, 10, 44]]])
    assert_close(model([inputs]), from_bitmask)


def test_at_most_max_masks_are_trained():
    model, counts = tiny_model(overrides=["model.max_masks=5"]).train(), []
    model.mask_head.register_forward_hook(lambda *call: counts.append(len(call[-1])))
    model([example(), example()])
    assert sum(counts) == 5


def test_nms_keeps_classes_apart_for_boxes_that_leave_the_image():
    level = torch.empty(1, 1, 1, 1)
    logits, distances = torch.tensor([[[3.0, 2.0]]]), torch.tensor([[[500.0, 500, 1, 1]]])
    dense = DenseOutputs(
        pyramid_points([level], [8]),
        logits,
        distances,
        torch.zeros(1, 1),
        [level],
        [],
        None,
        distances,
    )
    found = DetectionSelector()(dense, 0)
    assert found.classes.tolist() == [0, 1]
    assert_close(found.scores, (logits[0, 0].sigmoid() / 2).sqrt())


@pytest.mark.parametrize("device", DEVICES)
def test_losses_stay_float32_in_mixed_precision(device):
    model = (
        tiny_model(["sgfem", "glrdn", "sodet"], ["model.glrdn.start_fraction=0"]).to(device).train()
    )
    batch = [example([(6, 9, 150, 120), (100, 100, 130, 125)], (160, 192))] * 2
    exact = model(batch)
    with torch.autocast(device, torch.bfloat16):
        mixed = model(batch)
    assert_close(mixed, exact, rtol=0.05, atol=0.01)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@torch.no_grad()
def test_the_inference_path_traces_for_any_size(run, scenes):
    model = read_model(run / "step1")[0].requires_grad_(False)
    picture = torch.tensor(read_rgb(scenes / "val/0001.png")).permute(2, 0, 1)

    def path(images):
        return tuple(x for x in model.detect(images)[0] if x is not None)

    traced = torch.jit.trace(path, model.preprocess([{"image": picture}]))
    counts = []
    for image in (picture.repeat(1, 2, 3), picture[:, :64]):
        images = model.preprocess([{"image": image}])
        assert_close(traced(images), path(images), rtol=1e-4, atol=1e-4)
        counts.append(len(path(images)[0]))
    assert counts[0] > counts[1]


def test_a_level_one_cell_wide_has_the_same_gradient_in_bfloat16():
    layer, cells = tiny_model().train().backbone.top_block.p7, torch.randn(2, 32, 4, 1)
    expected = torch.nn.functional.conv2d(cells, layer.weight, layer.bias, 2, 1)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(cells)
    ours, exact = (torch.autograd.grad(x.sum(), layer.weight)[0] for x in (mixed, expected))
    assert_close(ours, exact, rtol=0.05, atol=0.05)
