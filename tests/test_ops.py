"""Each fast operation against the plain statement of it."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from detectron2 import layers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from priorseg.modeling.layers import Conv2d, fold_norms
from priorseg.ops.dynamic_conv import dynamic_mask_logits
from priorseg.ops.grids import flatten_levels, patches_at
from priorseg.ops.lazy_masks import LazyMasks
from priorseg.ops.masks import mask_targets
from priorseg.ops.resampling import aligned_upsample, mask_resampler
from priorseg.ops.roi_align import roi_align
from priorseg.ops.winograd import winograd_conv, winograd_suits

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
sizes = st.tuples(st.integers(1, 13), st.integers(1, 13))


@seeded
@given(st.lists(sizes, min_size=1, max_size=3), st.sampled_from([3, 5]), st.booleans())
def test_winograd_is_a_convolution_forward_and_backward(shapes, side, channels_last):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    maps = [torch.randn(2, 5, *x).contiguous(memory_format=layout).requires_grad_() for x in shapes]
    weight = torch.randn(7, 5, side, side, requires_grad=True)
    bias = torch.randn(7, requires_grad=True)
    ours = winograd_conv(maps, weight, bias)
    plain = [F.conv2d(x, weight, bias, padding=side // 2) for x in maps]
    assert_close(ours, plain, rtol=0, atol=1e-3)

    grads, leaves = [torch.randn_like(x) for x in plain], [weight, bias, *maps]
    assert_close(
        torch.autograd.grad(ours, leaves, grads),
        torch.autograd.grad(plain, leaves, grads),
        rtol=0,
        atol=2e-3,
    )


def test_winograd_error_at_a_real_size():
    x, weight = torch.randn(1, 256, 40, 52).relu(), torch.randn(256, 256, 3, 3)
    assert winograd_suits([x], weight)
    exact = F.conv2d(x.double(), weight.double(), padding=1)
    assert (winograd_conv([x], weight, None)[0] - exact).abs().max() < 1e-5 * exact.abs().max()
    with torch.autocast("cpu", torch.bfloat16):
        assert not winograd_suits([x], weight)


@pytest.mark.parametrize("norm", [layers.FrozenBatchNorm2d, torch.nn.BatchNorm2d])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_folded_norm_is_detectron2s(norm, stride):
    theirs, ours = (
        kind(4, 6, 3, stride, 1, norm=norm(6), activation=F.relu).eval()
        for kind in (layers.Conv2d, Conv2d)
    )
    for name in ("weight", "bias", "running_mean", "running_var"):
        getattr(theirs.norm, name).data.uniform_(0.5, 2)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 4, 9, 7)
    assert_close(ours(x), theirs(x))
    assert_close(
        *(torch.autograd.grad(conv(x).sum(), conv.weight) for conv in (ours, theirs)),
        rtol=1e-4,
        atol=1e-4,
    )
    fold_norms(ours)
    assert ours.norm is None
    assert_close(ours(x), theirs(x))


def upsampled_by_the_rule(x, factor):
    """Output pixel p reads input position (p - factor // 2) / factor, clamped."""
    axes = [(torch.arange(n * factor) - factor // 2) / factor for n in x.shape[1:]]
    y, x_ = torch.meshgrid(
        *[2 * at / max(n - 1, 1) - 1 for at, n in zip(axes, x.shape[1:], strict=True)],
        indexing="ij",
    )
    grid = torch.stack([x_, y], dim=-1)[None]
    return F.grid_sample(x[None], grid, padding_mode="border", align_corners=True)[0]


@seeded
@given(sizes, st.sampled_from([1, 2, 4]))
def test_aligned_upsample(size, factor):
    x = torch.randn(2, *size)
    assert_close(aligned_upsample(x, factor), upsampled_by_the_rule(x, factor), rtol=0, atol=1e-4)


@seeded
@given(
    st.tuples(st.integers(1, 96), st.integers(1, 128)),
    st.tuples(st.integers(1, 500), st.integers(1, 500)),
)
def test_masks_are_upsampled_cropped_resized_then_thresholded(image, output):
    coarse = torch.rand(4, 24, 32)
    coarse[0] *= 0.5
    coarse[1, 6:] = 0.1
    coarse[2, :, :20] = 0.4
    cropped = upsampled_by_the_rule(coarse, 4)[:, : image[0], : image[1]]
    plain = F.interpolate(cropped[None], output, mode="bilinear")[0]

    resamplers = [
        mask_resampler(cells, 4, *x) for cells, *x in zip((24, 32), image, output, strict=True)
    ]
    assert_close(LazyMasks(coarse, *resamplers).probabilities(), plain, rtol=0, atol=1e-4)
    clear = (plain - 0.5).abs() > 1e-4
    assert torch.equal(LazyMasks(coarse, *resamplers).tensor()[clear], (plain > 0.5)[clear])


def test_the_controller_at_points_is_the_dense_convolution():
    maps = [torch.randn(2, 3, 5, 7), torch.randn(2, 3, 3, 4), torch.randn(2, 3, 1, 1)]
    weight = torch.randn(4, 3, 3, 3)
    dense = flatten_levels([F.conv2d(x, weight, padding=1) for x in maps])
    images, points = torch.cartesian_prod(torch.arange(2), torch.arange(48)).T
    sparse = torch.einsum("nkc,ock->no", patches_at(maps, images, points), weight.flatten(2))
    assert_close(sparse, dense[images, points])


def test_dynamic_masks_are_three_1x1_convolutions():
    features, kernels = torch.randn(8, 5, 6), torch.randn(3, 169)
    origins, reaches = torch.rand(3, 2) * 40, torch.tensor([64.0, 128.0, 1024.0])
    batch, images = torch.stack([torch.randn_like(features), features]), torch.ones(len(kernels))
    ours = dynamic_mask_logits(batch, 8, images, kernels, origins, reaches)
    y, x = torch.meshgrid(torch.arange(5) * 8 + 4, torch.arange(6) * 8 + 4, indexing="ij")
    for logits, kernel, origin, reach in zip(ours, kernels, origins, reaches, strict=True):
        w1, w2, w3, b1, b2, b3 = kernel.split([80, 64, 8, 8, 8, 1])
        hidden = torch.cat([(origin[:, None, None] - torch.stack([x, y])) / reach, features])
        hidden = F.conv2d(hidden, w1.view(8, 10, 1, 1), b1).relu()
        hidden = F.conv2d(hidden, w2.view(8, 8, 1, 1), b2).relu()
        assert_close(logits, F.conv2d(hidden, w3.view(1, 8, 1, 1), b3)[0], rtol=1e-4, atol=1e-4)


def test_mask_targets():
    masks = torch.zeros(1, 11, 14, dtype=torch.bool)
    masks[0, 1:8, 5:7] = True
    targets, centers = mask_targets(masks)
    assert targets[0].int().tolist() == [[0, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert centers.tolist() == [[5.5, 4.0]]


@pytest.mark.parametrize("count", [0, 60])
def test_roi_align_is_torchvisions(count):
    maps = torch.randn(2, 5, 13, 21, requires_grad=True)
    # From points and slivers to boxes that leave the map or miss it.
    corners = 120 * torch.rand(count, 2) - 30
    sides = 150 * torch.rand(count, 2) ** 3 * (torch.rand(count, 2) > 0.1)
    regions = torch.column_stack([torch.randint(2, (count,)), corners, corners + sides])
    ours = roi_align(maps, regions, (7, 4), 0.25)
    theirs = torchvision.ops.roi_align(maps, regions, (7, 4), 0.25, aligned=True)
    weights = torch.randn_like(theirs)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(x, maps, weights) for x in (ours, theirs)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)
