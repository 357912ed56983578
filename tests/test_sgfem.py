import pytest
import torch
import torch.nn.functional as F
from helpers import example, tiny_model
from torch.testing import assert_close
from torchvision.ops import sigmoid_focal_loss

from priorseg.checkpoint.weights import initialize
from priorseg.priors import SGFEM


def embedded(sgfem, finer):
    shifted = torch.zeros_like(finer)
    shifted[..., :-1, :-1] = finer[..., 1:, 1:]
    for conv, norm in zip(sgfem.convs, sgfem.norms, strict=True):
        shifted = norm(F.conv2d(shifted, conv.weight, padding=2)).relu()
    return shifted


@pytest.mark.parametrize("size", [(8, 12), (7, 9), (5, 6), (1, 2)])
@pytest.mark.parametrize("depth", [1, 2])
def test_is_the_literal_shift_fold_and_concatenate(size, depth):
    sgfem = SGFEM(in_channels=4, outputs={"class": 3}, num_classes=3, depth=depth, norm_groups=2)
    finer, tower = torch.randn(2, 4, *size), torch.randn(2, 4, *[(n + 1) // 2 for n in size])
    weight = torch.randn(3, 5 * 4, 3, 3)
    even = F.pad(embedded(sgfem, finer), (0, size[1] % 2, 0, size[0] % 2))
    phases = [(0, 0), (0, 1), (1, 0), (1, 1)]
    literal = F.conv2d(
        torch.cat([tower, *(even[..., y::2, x::2] for y, x in phases)], 1), weight, padding=1
    )

    own, *folded = weight.split(4, dim=1)
    for (y, x), part in zip(phases, folded, strict=True):
        sgfem.fusion["class"].weight.data[..., y::2, x::2] = part
    [residual] = sgfem([finer, tower]).residuals["class"]
    assert_close(F.conv2d(tower, own, padding=1) + residual, literal, rtol=1e-4, atol=1e-4)


def test_auxiliary_loss_by_its_definition():
    boxes = [(6, 9, 150, 120), (100, 100, 130, 125)]
    model = tiny_model(
        ["sgfem"], ["model.sgfem.aux_weight=1.5", "model.criterion.center_radius=null"]
    ).train()
    batch = [example(boxes, size=(160, 192))]
    features = model.dense(model.preprocess(batch)).features

    total, positives = 0, 0
    ranges = [(64, 128), (128, 256), (256, 512), (512, 1e9)]
    for finer, stride, (low, high) in zip(features, (8, 16, 32, 64), ranges, strict=False):
        logits = model.sgfem.aux_classifier(embedded(model.sgfem, finer))[0, :, :-1, :-1]
        targets = torch.zeros_like(logits)
        for row, column in torch.ones_like(logits[0]).nonzero().tolist():
            x, y = (column + 1.5) * stride, (row + 1.5) * stride
            for label, (left, top, right, bottom) in enumerate(boxes):
                sides = (x - left, y - top, right - x, bottom - y)
                targets[label, row, column] = min(sides) > 0 and low <= max(sides) <= high
        total += sigmoid_focal_loss(logits, targets, reduction="sum")
        positives += targets.sum()
    assert positives > 50
    assert_close(model(batch)["loss_sgfem_aux"], 1.5 * total / positives)


@pytest.mark.parametrize("name", ["classifier", "box", "centerness"])
@torch.no_grad()
def test_a_fused_output_changes_that_output_above_the_finest_level(name):
    plain, fused = tiny_model().eval(), tiny_model(["sgfem"], ["model.sgfem.outputs.box=4"]).eval()
    initialize(fused, plain.state_dict(), "the plain model", ["a", "b", "c"], None)
    fused.sgfem.fusion[name].weight.normal_(std=0.01)
    images = plain.preprocess([example()])
    before, after = plain.dense(images), fused.dense(images)
    for output, field in {
        "classifier": "class_logits",
        "box": "distances",
        "centerness": "quality_logits",
    }.items():
        changed = (getattr(before, field) - getattr(after, field))[0].reshape(
            len(before.points.xy), -1
        ).abs().amax(1) > 1e-6
        assert torch.equal(changed, (before.points.levels > 0) & (output == name))
