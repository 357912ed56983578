"""Property-based tests of the readers and the geometry.

PRIORSEG_FUZZ_EXAMPLES=50000 makes a long fuzzing run of them, with fresh examples.
"""

import copy
import json
import math
import os
from contextlib import suppress

import numpy as np
import pytest
import torch
from data_helpers import SQUARE, masks_of, write_data, write_file, write_image
from detectron2.data import transforms as T
from detectron2.layers import paste_masks_in_image
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask

from priorseg.data import Mapper, open_dataset, shapes
from priorseg.data.checks import check_splits
from priorseg.data.sources import splits
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric
from priorseg.ops.lazy_masks import LazyMasks, crops_of
from priorseg.ops.masks import mask_targets
from priorseg.ops.resampling import box_resampler
from priorseg.priors import RandomShift

EXAMPLES = os.environ.get("PRIORSEG_FUZZ_EXAMPLES")
examples = settings(
    max_examples=int(EXAMPLES or 60),
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))
RECTANGLES = st.tuples(st.integers(0, 25), st.integers(0, 15), st.integers(2, 5), st.integers(2, 5))


@examples
@given(MASKS)
def test_encodings_are_pycocotools(mask):
    theirs = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    [crop] = crops_of(torch.from_numpy(mask)[None])
    assert shapes.encode_window(crop.pixels.numpy(), *crop[:2], *mask.shape)["counts"] == theirs
    runs = shapes.run_lengths(theirs)
    assert np.array_equal(np.repeat(np.arange(len(runs)) % 2, runs), mask.ravel("F"))


@examples
@given(
    arrays(np.int32, array_shapes(min_dims=2, max_dims=2, max_side=20), elements=st.integers(0, 4))
)
def test_each_id_gets_its_own_pixels(ids):
    found = {value: shapes.decode(rle) for value, rle in shapes.encode_each(ids)}
    assert sorted(found) == np.unique(ids).tolist()
    assert all(np.array_equal(mask, ids == value) for value, mask in found.items())


@examples
@given(st.integers(0, 999), st.lists(st.floats(0, 20, width=32), min_size=4, max_size=4))
def test_lazy_masks_are_detectron2s_pasted_ones(seed, sides):
    grid = torch.rand(1, 7, 7, generator=torch.Generator().manual_seed(seed))
    box = torch.tensor([[*sides[:2], sides[0] + sides[2] + 1, sides[1] + sides[3] + 1]])
    rows, columns = (box_resampler(7, box[:, x], box[:, x + 2], 45) for x in (1, 0))
    masks = LazyMasks(grid, rows, columns)
    clear = (masks.probabilities() - 0.5).abs() > 1e-4
    assert torch.equal(masks.tensor()[clear], paste_masks_in_image(grid, box, (45, 45))[clear])


@examples
@given(st.lists(RECTANGLES, min_size=1, max_size=4, unique=True))
def test_coco_and_yolo_read_the_same_rectangles(tmp_path, rectangles):
    corners = [[x, y, x + w, y, x + w, y + h, x, y + h] for x, y, w, h in rectangles]
    write_data(
        tmp_path / "coco",
        annotations=[SQUARE | {"segmentation": [x], "bbox": None} for x in corners],
    )
    lines = [" ".join(["0", *map(str, np.divide(x, [30, 20] * 4))]) for x in corners]
    write_file(tmp_path / "yolo/labels/x.txt", "\n".join(lines))
    write_file(tmp_path / "yolo/classes.txt", "box")
    write_image(tmp_path / "yolo/images/x.png")
    expected = np.zeros((len(rectangles), 20, 30), bool)
    for mask, (x, y, w, h) in zip(expected, rectangles, strict=True):
        mask[y : y + h, x : x + w] = True
    for folder in ("coco", "yolo"):
        [record] = open_dataset(str(tmp_path / folder), "train").records
        assert np.array_equal(masks_of(record), expected)


@examples
@given(RECTANGLES, st.booleans(), st.integers(0, 999))
def test_pixels_mask_and_box_move_together(rectangle, as_rle, seed):
    x, y, w, h = rectangle
    mask = np.zeros((20, 30), bool)
    mask[y : y + h, x : x + w] = True
    shape = shapes.encode(mask) if as_rle else [[x, y, x + w, y, x + w, y + h, x, y + h]]
    record = {
        "annotations": [{"bbox": [x, y, x + w, y + h], "category_id": 0, "segmentation": shape}]
    }
    steps = [T.Resize((60, 90), Image.NEAREST), T.RandomFlip(), T.RandomCrop("absolute", (40, 50))]
    mapper = Mapper(is_train=True, augmentations=steps, shift=RandomShift(1), masks="full")
    np.random.seed(seed)
    inputs = mapper.map_image(np.dstack([mask.astype(np.uint8) * 255] * 3), record)
    truth, shown = inputs["instances"], inputs["image"][0] == 255
    assert torch.equal(truth.gt_masks.tensor.any(0), shown)
    np.random.seed(seed)
    mapper.masks = "targets"
    coarse = mapper.map_image(np.zeros((20, 30, 3), np.uint8), record)["instances"]
    torch.testing.assert_close(
        (coarse.gt_mask_targets, coarse.gt_centers), mask_targets(truth.gt_masks.tensor)
    )
    assert torch.equal(truth.gt_masks.get_bounding_boxes().tensor, truth.gt_boxes.tensor)


@examples
@given(st.lists(st.tuples(st.floats(-20, 70), st.floats(-20, 70)), min_size=3, max_size=7))
def test_a_polygon_in_its_window_is_pycocotools_mask(points):
    polygon = np.round(points, 2).ravel() + 0.003  # off the ties of its rounding
    annotation = {"bbox": [1, 1, 2, 2], "category_id": 0, "segmentation": [polygon.tolist()]}
    mapper = Mapper(is_train=True, augmentations=[], masks="full")
    ours = mapper.map_image(np.zeros((40, 50, 3), np.uint8), {"annotations": [annotation]})
    theirs = coco_mask.decode(coco_mask.frPyObjects([polygon.tolist()], 40, 50))[..., 0]
    assert (ours["instances"].gt_masks.tensor[0].numpy() != theirs).sum() <= 2


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-3, 40)
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["7", "1e9", "x.png", "..", "", "0P1", 1e300, 10**400]),
    lambda inner: (
        st.lists(inner, max_size=8)
        | st.dictionaries(st.sampled_from(["size", "counts", "id"]), inner)
    ),
    max_leaves=10,
)


def places(value, path=()):
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [*([path] if path else []), *(x for key, y in inner for x in places(y, (*path, key)))]


def read_or_refuse(folder):
    """Whatever passes the checks can be trained on and scored."""
    with suppress(UserError):
        datasets = {split: read() for split, read in splits(str(folder)).items()}
        check_splits(datasets).refuse_problems()
        for dataset in datasets.values():
            masks = None if dataset.without_masks() else "full"
            mapper = Mapper(is_train=True, augmentations=[T.Resize((32, 32))], masks=masks)
            for record in dataset.records:
                truth = mapper(record)["instances"]
                assert truth.gt_boxes.tensor.isfinite().all()
                assert all(0 <= x < len(dataset.classes) for x in truth.gt_classes)
            metric = COCOMetric(dataset)
            metric.has_masks = True
            assert all(x["AP"] == 0 or math.isnan(x["AP"]) for x in metric.evaluate().values())


@pytest.fixture
def coco(tmp_path):
    mask = np.zeros((20, 30), bool)
    mask[3:9, 4:20] = True
    more = [
        shapes.encode(mask),
        {"size": [20, 30], "counts": [100, 40, 460]},
        SQUARE["segmentation"] * 2,
    ]
    annotations = [SQUARE, *(SQUARE | {"segmentation": x, "area": 9, "iscrowd": 0} for x in more)]
    write_data(tmp_path, annotations=annotations)
    return json.loads((tmp_path / "a.json").read_text())


@examples
@given(st.data())
def test_any_coco_is_read_or_refused(tmp_path, coco, data):
    content = copy.deepcopy(coco)
    for _ in range(data.draw(st.integers(1, 3))):
        *path, last = data.draw(st.sampled_from(places(content)))
        parent = content
        for key in path:
            parent = parent[key]
        if data.draw(st.booleans()):
            parent[last] = data.draw(VALUES)
        else:
            del parent[last]
        if not content:
            break
    (tmp_path / "a.json").write_text(json.dumps(content))
    read_or_refuse(tmp_path)


@pytest.fixture
def layouts(tmp_path):
    """Every file of three small data sets, with its content."""
    write_data(tmp_path / "coco")
    write_file(tmp_path / "yolo/data.yaml", "path: .\ntrain: images\nnames:\n  0: a\n  1: b\n")
    write_file(tmp_path / "yolo/labels/x.txt", "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.9 0.1 0.5 0.8\n")
    for name in ("yolo/images/x.jpg", "ids/images/x.tif", "ids/masks/x.png"):
        write_image(tmp_path / name)
    Image.fromarray(np.eye(20, 30, dtype=np.uint16) * 1001).save(tmp_path / "ids/masks/x.png")
    write_file(tmp_path / "ids/classes.txt", "a\nb\n")
    return {x: x.read_bytes() for x in sorted(tmp_path.rglob("*.*"))}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@examples
@given(st.data())
def test_any_damaged_file_is_read_or_refused(tmp_path, layouts, data):
    file = data.draw(st.sampled_from(list(layouts)))
    content = bytearray(layouts[file])
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, min(len(content), 400)))
        patch = st.binary(max_size=4) | st.text("0123456789.-e:[]{}\n ,&*", max_size=6).map(
            str.encode
        )
        content[start : start + data.draw(st.sampled_from([0, 1, 2, 4, 9999]))] = data.draw(patch)
    file.write_bytes(content)
    try:
        read_or_refuse(tmp_path / file.relative_to(tmp_path).parts[0])
    finally:
        file.write_bytes(layouts[file])
