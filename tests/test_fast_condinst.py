"""condinst_fast's parts, each against its equation, and its recipe."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.config import instantiate
from detectron2.data import transforms as T
from detectron2.layers import FrozenBatchNorm2d
from helpers import build, example, family_config
from PIL import Image
from torch.testing import assert_close

import priorseg
from priorseg.config import apply_overrides, get_config, host, set_data, set_size
from priorseg.config.recipe import fit_recipe
from priorseg.data import Dataset, ImageMemory, Mapper, RandomWindow, shapes
from priorseg.engine import Muon, train
from priorseg.engine.muon import orthogonalized
from priorseg.errors import UserError
from priorseg.modeling import AlignedCriterion
from priorseg.modeling.dense.structures import DenseOutputs, GroundTruth
from priorseg.modeling.layers import fold_norms
from priorseg.ops.dynamic_conv import kernel_sizes, window_mask_logits
from priorseg.ops.grids import pyramid_points
from priorseg.ops.masks import boxes_around


def dense_and_truth(boxes):
    points = pyramid_points([torch.empty(64 // x, 64 // x) for x in (8, 16, 32)], (8, 16, 32))
    count = len(points.xy)
    logits, distances = torch.randn(1, count, 3), 4 + 20 * torch.rand(1, count, 4)
    dense = DenseOutputs(points, logits, distances, torch.randn(1, count), [], [], None, distances)
    return dense, GroundTruth.of([example(boxes)["instances"]], "cpu")


def iou(a, b):
    overlap = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return overlap / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)) - overlap)


def test_the_assignment_and_the_class_loss_are_the_papers():
    boxes = [(2, 2, 46, 50), (18, 10, 62, 62)]
    dense, truth = dense_and_truth(boxes)
    scores = (dense.class_logits[0].sigmoid() * dense.quality_logits[0, :, None].sigmoid()).sqrt()
    guesses = dense.points.boxes(dense.distances[0]).tolist()
    claims = {}
    for number, box in enumerate(boxes):
        inside = [
            (scores[n, number].item() * iou(guesses[n], box) ** 6, n)
            for n, (x, y) in enumerate(dense.points.xy.tolist())
            if box[0] < x < box[2] and box[1] < y < box[3]
        ]
        for alignment, n in sorted(inside)[-10:]:
            claims.setdefault(n, []).append((iou(guesses[n], box), alignment, number))
    assert any(len(x) == 2 for x in claims.values())
    won, wanted = {n: max(x) for n, x in claims.items()}, torch.zeros_like(scores)
    for n, (_, alignment, number) in won.items():
        own = [x for x in won.values() if x[2] == number]
        wanted[n, number] = alignment / max(x[1] for x in own) * max(x[0] for x in own)

    criterion = AlignedCriterion()
    assignment = criterion.match(dense, truth)
    labels = {n: x for n, x in enumerate(assignment.labels[0].tolist()) if x >= 0}
    assert labels == {n: x[2] for n, x in won.items()}
    assert_close(assignment.quality[0], wanted.amax(1))
    focal = F.binary_cross_entropy(scores, wanted, reduction="none") * (scores - wanted) ** 2
    loss = criterion(dense, truth, assignment, None)["loss_fcos_cls"]
    assert_close(loss, focal.sum() / wanted.sum(), rtol=1e-4, atol=0)


def test_an_object_between_the_points_gets_one():
    dense, truth = dense_and_truth([(13, 13, 15, 18)])
    assert (AlignedCriterion().match(dense, truth).labels[0] == 0).nonzero().tolist() == [[9]]


def test_a_windows_mask_is_three_convolutions():
    crops, kernels = torch.randn(2, 8, 4, 4), torch.randn(2, 169)
    places = torch.tensor([-0.75, -0.25, 0.25, 0.75]).expand(4, 4)
    for crop, kernel, logits in zip(
        crops, kernels, window_mask_logits(crops, kernels), strict=True
    ):
        x, parts = torch.cat([places[None], places.T[None], crop]), kernel.split(kernel_sizes(8))
        for layer, (weight, bias) in enumerate(zip(parts[:3], parts[3:], strict=True)):
            x = F.conv2d(x.relu() if layer else x, weight.view(len(bias), -1, 1, 1), bias)
        assert_close(logits, x[0], rtol=1e-4, atol=1e-4)


def test_a_box_is_its_masks_extent_unless_that_is_empty():
    masks, guesses = torch.zeros(2, 10, 10), torch.tensor([[1.0, 2, 3, 4]] * 2)
    masks[0, 2, 1] = masks[0, 5:7, 8] = 0.9
    boxes = boxes_around(masks, torch.tensor([[100.0, 50, 120, 150]] * 2), guesses)
    assert_close(boxes, torch.tensor([[102.0, 70, 118, 120], [1, 2, 3, 4]]))


def test_no_norm_is_left_at_inference():
    norms = (torch.nn.BatchNorm2d, FrozenBatchNorm2d, torch.nn.GroupNorm, torch.nn.LayerNorm)
    model, images = build(get_config("condinst_fast")).eval(), torch.randn(1, 3, 64, 96)
    for norm in (x for x in model.modules() if isinstance(x, norms)):
        norm.running_mean.normal_(0, 0.1)
        norm.running_var.uniform_(0.5, 1.5)
    before = model.backbone(images)
    fold_norms(model)
    assert not any(isinstance(x, norms) for x in model.modules())
    assert_close(model.backbone(images), before, rtol=1e-3, atol=1e-4)


def test_it_learns_masks_where_the_objects_are(trained, scenes):
    assert priorseg.load(trained("condinst_fast")).evaluate(scenes)["segm"]["AP50"] > 40


@pytest.mark.parametrize("objects", [(), ((10, 12, 50, 44),)])
def test_every_weight_has_a_gradient_with_or_without_objects(objects):
    cfg = family_config("condinst_fast")
    cfg.model = host(cfg)
    cfg.model.glrdn.start_fraction = 0
    model = build(cfg).train()
    losses = model([example(objects), example(())])
    sum(losses.values()).backward()
    assert bool(losses["loss_mask"] > 0) == bool(losses["loss_glrdn"] > 0) == bool(objects)
    assert all(x.grad.isfinite().all() for x in model.parameters() if x.requires_grad)


@pytest.mark.parametrize("shape", [(32, 100), (100, 32)])
def test_orthogonalizing_keeps_the_singular_vectors(shape):
    matrix = torch.randn(shape)
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    values = u.T @ orthogonalized(matrix).float() @ v.T
    assert values.diag().min() > 0.6 and values.diag().max() < 1.25
    assert (values - values.diag().diag()).abs().max() < 0.05


def test_muon_moves_kernels_orthogonally_and_the_rest_as_adamw_does():
    kernel, bias, twin = (torch.zeros(x, requires_grad=True) for x in ((16, 16, 3, 3), 5, 5))
    kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn(5)
    twin.grad, (u, _, v) = bias.grad.clone(), torch.linalg.svd(kernel.grad.flatten(1), False)
    Muon([{"params": [kernel, bias]}], lr=0.1).step()
    torch.optim.AdamW([twin], lr=0.1).step()
    assert_close(bias, twin)
    assert F.cosine_similarity(kernel.flatten(), -(u @ v).flatten(), dim=0) > 0.97
    assert kernel.square().mean().sqrt().item() == pytest.approx(0.1 * 0.2, rel=0.3)


def test_muon_skips_a_step_that_overflowed():
    kernel, scaler = torch.zeros(16, 16, requires_grad=True), torch.GradScaler("cpu")
    optimizer = Muon([{"params": [kernel]}], lr=0.1, fused=True)
    scaler.scale((kernel * math.inf).sum()).backward()
    scaler.step(optimizer)
    assert not kernel.any()


def test_a_resumed_run_ends_with_the_same_weights(scenes, tmp_path):
    cfg = family_config("condinst_fast")
    cfg.model = host(cfg)
    set_data(cfg, str(scenes))
    cfg.train.update(output_dir=str(tmp_path), max_iter=5, eval_period=0)
    cfg.train.checkpointer.period = 3
    train(cfg)
    whole = torch.load(tmp_path / "model_final.pth")["model"]
    (tmp_path / "model_final.pth").unlink()
    train(cfg, resume=True)
    assert_close(torch.load(tmp_path / "model_final.pth")["model"], whole, rtol=0, atol=0)


@pytest.mark.parametrize("megabytes", [0, 100])
@pytest.mark.parametrize("as_rle", [False, True])
def test_masks_stay_on_their_objects_in_windows_of_a_shrunk_image(tmp_path, megabytes, as_rle):
    pixels = np.zeros((400, 600, 3), np.uint8)
    pixels[100:260, 300:500] = 255
    Image.fromarray(pixels).save(tmp_path / "x.png")
    outline = [[300, 100, 500, 100, 500, 260, 300, 260]]
    shape = shapes.to_rle(outline, 400, 600) if as_rle else outline
    thing = {"bbox": [300, 100, 500, 260], "category_id": 0, "segmentation": shape}
    record = {
        "file_name": str(tmp_path / "x.png"),
        "height": 400,
        "width": 600,
        "annotations": [thing],
    }
    memory = ImageMemory(short=128, most=300, zoom=1.3, megabytes=megabytes)
    steps = [
        RandomWindow(side=96, short=128, most=300, zoom=(0.5, 1.3), on_object=1),
        T.RandomFlip(),
    ]
    mapper = Mapper(is_train=True, augmentations=steps, masks="full", memory=memory)
    for _ in range(20):
        inputs = mapper(record)
        white, [mask] = inputs["image"][0] > 160, inputs["instances"].gt_masks.tensor
        assert white.shape == (96, 96)
        assert (white & mask).sum() / (white | mask).sum() > 0.88
    assert bool(memory.kept) == bool(megabytes)


def fitted(images, side, image=(1000, 1500), changes=(), size=None):
    things = [{"bbox": [0, 0, x, x], "iscrowd": 0, "category_id": 0} for x in np.atleast_1d(side)]
    records = [{"height": image[0], "width": image[1], "annotations": things}] * images
    cfg = get_config("condinst_fast")
    if size:
        set_size(cfg, size)
    apply_overrides(cfg, changes)
    fit_recipe(cfg, Dataset("made up", ["a"], [1], records), processes=1)
    window = instantiate(cfg.dataloader.train.mapper.augmentations[0])
    return (
        window.short,
        window.side,
        cfg.train.epochs,
        cfg.dataloader.train.total_batch_size,
        cfg.optimizer.lr,
        window.zoom,
    )


def test_the_recipe_follows_the_data():
    assert fitted(48, 200) == (320, 320, 50, 4, 4e-3, [0.7, 1.3])
    assert fitted(48, 38)[:2] == (480, 320)  # 38 of 1000 px become 18.
    assert fitted(48, [80, 400])[::5] == (544, [0.26, 1.3])
    assert fitted(48, 5)[0] == 800
    assert fitted(48, 420, size=640)[1] == 384  # half as wide again as the objects
    assert fitted(48, 12, image=(448, 448))[0] == 448  # not enlarged
    assert fitted(10_000, 200)[2:5] == (30, 16, pytest.approx(4e-3 * 2**0.5, abs=1e-6))


def test_what_the_user_sets_stands():
    changes = ["train.epochs=3", "optimizer.lr=0.001", "dataloader.train.total_batch_size=2"]
    assert fitted(49, 50, changes=changes, size=128)[:5] == (128, 128, 3, 2, 0.001)


@pytest.mark.parametrize("change", [".0.zoom=[0,1]", ".0.zoom=[1]", ".0.side=0", "=[]"])
def test_a_window_that_makes_no_sense_is_refused(change):
    with pytest.raises(UserError, match="indow"):
        fitted(48, 200, changes=[f"dataloader.train.mapper.augmentations{change}"])
