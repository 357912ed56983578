import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from detectron2.data import transforms as T
from detectron2.structures import BitMasks
from helpers import small_config
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from priorseg.data import Mapper, shapes
from priorseg.errors import UserError
from priorseg.priors import GADA, RandomShift

SIZE = (240, 320)


@pytest.fixture(scope="module")
def map_file(tmp_path_factory):
    return tmp_path_factory.mktemp("maps") / "map.png"


def mapped(box, augmentations, shift, map_file, as_rle=False):
    """A red rectangle, its mask and its SODet map through the whole pipeline."""
    left, top, right, bottom = box
    mask = np.zeros(SIZE, bool)
    mask[top:bottom, left:right] = True
    Image.fromarray(mask.astype(np.uint8) * 255).save(map_file)
    outline = (
        shapes.encode(mask) if as_rle else [[left, top, right, top, right, bottom, left, bottom]]
    )
    record = {
        "annotations": [{"bbox": box, "category_id": 0, "segmentation": outline}],
        "prior_map_file": map_file,
    }
    mapper = Mapper(is_train=True, augmentations=augmentations, shift=shift, masks="full")
    return mapper.map_image(mask[..., None] * np.uint8([255, 0, 0]), record)


def assert_all_on_the_object(inputs):
    instances, image = inputs["instances"], inputs["image"].int()
    red = image[0] - image[1] > 127
    for layer in (red, instances.gt_masks.tensor[0], inputs["prior_map"] > 0.5):
        assert layer.shape == red.shape
        assert (
            BitMasks(layer[None]).get_bounding_boxes().tensor - instances.gt_boxes.tensor
        ).abs().max() <= 1.5


boxes = st.tuples(
    st.integers(40, 130), st.integers(30, 90), st.integers(50, 180), st.integers(50, 140)
).map(lambda x: [x[0], x[1], x[0] + x[2], x[1] + x[3]])


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(boxes, st.booleans(), st.booleans(), st.integers(0, 1000))
def test_the_centre_ends_on_a_boundary_with_everything_on_its_object(
    map_file, box, crop, as_rle, seed
):
    np.random.seed(seed)
    pipeline = [T.RandomCrop("relative", (0.8, 0.8))] * crop + [
        T.ResizeShortestEdge((150, 400), 700),
        T.RandomFlip(),
    ]
    inputs = mapped(box, pipeline, GADA(prob=1, jitter=0), map_file, as_rle)
    assert_all_on_the_object(inputs)
    left, top, right, bottom = inputs["instances"].gt_boxes.tensor[0].tolist()
    half = max(right - left, bottom - top) / 2
    stride = next(s for s in (8, 16, 32, 64) if half + s / 2 <= 8 * s + 1e-4)
    for center in ((left + right) / 2, (top + bottom) / 2):
        assert abs(center - stride * round(center / stride)) <= 0.501


@pytest.mark.parametrize(
    ("side", "stride"),
    [(10, 8), (120, 8), (121, 16), (240, 16), (241, 32), (961, 128), (5000, 128)],
)
def test_the_level(side, stride):
    assert GADA().stride_of(np.array([0, 0, side, 5])) == stride


def test_probability_jitter_and_that_nothing_is_cut():
    image, box = np.zeros((600, 600, 3), np.uint8), np.array([[100.0, 110, 400, 390]])
    moves = [GADA(prob=0.3).get_transform(image, box) for _ in range(3000)]
    shifts = np.array([(x.dx, x.dy) for x in moves if not isinstance(x, T.NoOpTransform)])
    assert len(shifts) == pytest.approx(900, abs=80)
    assert shifts.min() >= 0 and shifts.max() < 32
    assert set(((shifts + 250 + 16) % 32 - 16).ravel()) == set(range(-8, 9))


def test_on_condinst_fast_the_centre_ends_by_a_boundary_of_every_level():
    cfg = small_config("condinst_fast", ["gada"], ["dataloader.train.mapper.shift.prob=1"])
    gada, image = instantiate(cfg.dataloader.train.mapper.shift), np.zeros((99, 99, 3), np.uint8)
    moves = [gada.get_transform(image, np.array([[10.0, 10, 30, 30]])) for _ in range(100)]
    assert {(20 + x.dx) % 32 for x in moves} == {31, 0, 1}


def test_crowds_and_empty_images_are_not_moved():
    crowd = {"bbox": [3, 3, 30, 30], "category_id": 0, "iscrowd": 1}
    mapper = Mapper(is_train=True, augmentations=[], shift=GADA(prob=1), masks="targets")
    inputs = mapper.map_image(np.zeros((50, 60, 3), np.uint8), {"annotations": [crowd]})
    assert inputs["image"].shape == (3, 50, 60)
    assert inputs["instances"].gt_mask_targets.shape == (0, 12, 15)


def test_random_shift_goes_both_ways(map_file):
    offsets = set()
    for _ in range(120):
        inputs = mapped([20, 30, 80, 90], [], RandomShift(prob=1), map_file)
        assert_all_on_the_object(inputs)
        offsets |= set(
            (inputs["instances"].gt_boxes.tensor[0, :2] - torch.tensor([20, 30])).tolist()
        )
    assert offsets == set(range(-8, 9))


def test_a_mapper_without_boxes_is_an_error():
    with pytest.raises(UserError, match=r"priorseg\.data\.Mapper"):
        GADA()(T.AugInput(np.zeros((8, 8, 3))))
