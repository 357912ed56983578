import os
from copy import deepcopy

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import transforms as T
from helpers import example, tiny_model
from torch.testing import assert_close

from priorseg.checkpoint import read_model
from priorseg.checkpoint.weights import initialize
from priorseg.data import Mapper, load_records
from priorseg.engine.prior_maps import with_cached_maps

STEM = "backbone.bottom_up.stem.conv1.weight"
TEST_MAPPER = Mapper(is_train=False, augmentations=[T.ResizeShortestEdge(96, 160)])


def test_step_two_leaves_step_one_as_it_was(run):
    first = read_model(run / "step1")[0].state_dict()
    assert_close(read_model(run / "model_final.pth")[0].first.state_dict(), first, rtol=0, atol=0)


@pytest.mark.parametrize("fusion", ["a", "b", "c"])
@pytest.mark.parametrize("loader", ["priorseg", "detectron2"])
def test_the_rgb_kernel_loads_and_only_the_new_channels_learn(tmp_path, fusion, loader):
    backbone = {
        k: v for k, v in tiny_model().state_dict().items() if k.startswith("backbone.bottom_up")
    }
    model = tiny_model(["sodet"], [f"model.fusion={fusion}"])
    first = deepcopy(model.first.state_dict())
    if loader == "priorseg":
        initialize(model.second, backbone, "ImageNet", ["a", "b", "c"], None)
    else:
        torch.save({"model": backbone}, tmp_path / "imagenet.pth")
        DetectionCheckpointer(model).load(str(tmp_path / "imagenet.pth"))
    stem = model.second.backbone.bottom_up.stem.conv1
    assert torch.equal(stem.weight, backbone[STEM])
    assert_close(model.first.state_dict(), first, rtol=0, atol=0)
    if fusion == "c":
        assert torch.equal(stem.extra_weight, backbone[STEM])

    frozen = tiny_model(
        ["sodet"], [f"model.fusion={fusion}", "model.backbone.bottom_up.freeze_at=2"]
    ).train()
    sum(frozen([example() | {"prior_map": torch.rand(75, 100)}]).values()).backward()
    stem = frozen.second.backbone.bottom_up.stem.conv1
    assert stem.weight.grad is None
    assert fusion == "a" or stem.extra_weight.grad.abs().sum() > 0
    assert not frozen.first.training
    assert all(x.grad is None for x in frozen.first.parameters())


@pytest.mark.parametrize("fusion", ["a", "b", "c"])
@pytest.mark.parametrize("binary", [False, True])
def test_what_the_second_network_sees(fusion, binary):
    model = tiny_model(["sodet"], [f"model.fusion={fusion}", f"model.binary={binary}"]).eval()
    image, prior = torch.randint(256, (3, 40, 50), dtype=torch.uint8), torch.rand(40, 50)
    seen = []
    model.second.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    model([{"image": image, "prior_map": prior}])

    def normalised(x):
        return (x - model.first.pixel_mean) / model.first.pixel_std

    m = prior.round() if binary else prior
    expected = {
        "a": normalised(image * m),
        "b": torch.cat([normalised(image), m[None] * 255 / 57.63]),
        "c": torch.cat([normalised(image), normalised(image * m)]),
    }
    assert_close(seen[0][:, :40, :50], expected[fusion], rtol=1e-4, atol=1e-4)
    assert not seen[0][:, 40:].any()


@torch.no_grad()
def test_the_map_is_the_maximum_of_the_confident_masks(run, scenes):
    model, inputs = read_model(run)[0], TEST_MAPPER(load_records(str(scenes), "val")[0])
    found = model.first([inputs])[0]["instances"]
    areas = []
    for model.min_score in (0, float(found.scores[0]), 1):
        [prior] = model.prior_maps([inputs])
        assert torch.equal(prior > 0.5, found.pred_masks[found.scores >= model.min_score].any(0))
        areas.append(int((prior > 0.5).sum()))
    assert areas[0] > areas[1] > areas[2] == 0


def test_cached_maps_agree_with_live_ones_and_follow_a_flip(run, scenes, tmp_path):
    model, records = read_model(run)[0], load_records(str(scenes), "val")[:3]
    flipping = Mapper(is_train=False, augmentations=[T.RandomFlip(prob=1)])
    for record, cached in zip(
        records, with_cached_maps(records, model, TEST_MAPPER, tmp_path, ""), strict=True
    ):
        [live] = model.prior_maps([TEST_MAPPER(record)])
        assert live.max() > 0.9
        assert_close(TEST_MAPPER(cached)["prior_map"], live, rtol=0, atol=0.51 / 255)
        assert_close(flipping(cached)["prior_map"], live.flip(1), rtol=0, atol=0.51 / 255)


def test_the_cache_is_used_and_is_never_stale(run, scenes, tmp_path):
    model, records = read_model(run)[0], load_records(str(scenes), "val")[:1]

    def cached(mapper=TEST_MAPPER, settings=""):
        return with_cached_maps(records, model, mapper, tmp_path, settings)[0]["prior_map_file"]

    files = [cached()]
    assert cached(mapper=None) == files[0]
    files.append(cached(settings="another size"))
    model.min_score = 0.1
    files.append(cached())
    model.first.head.classifier.bias.data += 1
    files.append(cached())
    os.utime(records[0]["file_name"], (1, 1))
    assert len({*files, cached()}) == 5


def test_step_one_at_a_lower_resolution_gives_much_the_same_map(run, scenes):
    model, inputs = read_model(run)[0], TEST_MAPPER(load_records(str(scenes), "val")[0])
    [full] = model.prior_maps([inputs])
    doubled = inputs["image"].repeat_interleave(2, 1).repeat_interleave(2, 2)
    model.first_scale = 0.5
    [halved] = model.prior_maps([{"image": doubled}])
    assert halved.shape == doubled.shape[1:]
    assert (halved[::2, ::2] - full).abs().mean() < 0.1 * full.mean()
