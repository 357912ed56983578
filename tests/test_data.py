import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data import transforms as T
from detectron2.structures import Boxes, BoxMode, Instances
from PIL import Image

from priorseg.data import Mapper, has_split, load_records, open_dataset, read_rgb, shapes
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric, format_scores

SQUARE = {
    "id": 0,
    "image_id": 0,
    "category_id": 7,
    "bbox": [4, 6, 10, 8],
    "segmentation": [[4, 6, 14, 6, 14, 14, 4, 14]],
}


def write_data(root, file="a.json", image="x.png", annotations=(SQUARE,), categories=((7, "box"),)):
    for path in (root / file, root / image):
        path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (30, 20)).save(root / image)
    content = {
        "images": [{"id": 0, "file_name": "x.png", "width": 30, "height": 20}],
        "annotations": list(annotations),
        "categories": [{"id": id_, "name": name} for id_, name in categories],
    }
    (root / file).write_text(json.dumps(content))
    return str(root / file)


def perfect_scores(metric, classes=None):
    for record in metric.dataset.records:
        objects = [x for x in record["annotations"] if not x["iscrowd"]]
        size = record["height"], record["width"]
        found = Instances(
            size,
            pred_boxes=Boxes(torch.tensor([x["bbox"] for x in objects])),
            scores=torch.ones(len(objects)),
        )
        names = [metric.dataset.classes[x["category_id"]] for x in objects]
        found.pred_classes = torch.tensor(
            [(classes or metric.dataset.classes).index(x) for x in names]
        )
        if objects and all("segmentation" in x for x in objects):
            masks = [shapes.decode(shapes.to_rle(x["segmentation"], *size)) for x in objects]
            found.pred_masks = torch.from_numpy(np.stack(masks) > 0)
        metric.process([record], [{"instances": found}])
    return metric.evaluate()


@pytest.mark.parametrize(
    ("file", "image"),
    [
        ("{}.json", "{}/x.png"),
        ("annotations/instances_{}2017.json", "{}2017/x.png"),
        ("{}/_annotations.coco.json", "{}/x.png"),
        ("{}set/annotations.json", "{}set/JPEGImages/x.png"),
        ("{}.json", "images/{}/x.png"),
    ],
)
@pytest.mark.parametrize("held_out", ["val", "valid", "test"])
def test_each_split_finds_its_own_images(tmp_path, file, image, held_out):
    for word in ("train", held_out):
        write_data(tmp_path, file.format(word), image.format(word))
    for split, word in (("train", "train"), ("val", held_out)):
        assert load_records(str(tmp_path), split)[0]["file_name"] == str(
            tmp_path / image.format(word)
        )


def test_training_data_is_never_taken_for_validation(tmp_path):
    write_data(tmp_path / "a")
    write_data(tmp_path / "b", "train.json")
    assert not has_split(str(tmp_path / "a"), "val")
    with pytest.raises(UserError, match="no COCO json for a val split"):
        open_dataset(str(tmp_path / "b"), "val")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 5}, "annotation 0: the file lists no image 5"),
        ({"category_id": 1}, "no category 1"),
        ({"segmentation": [[4, 6, 14, float("nan"), 14, 14]]}, "not a number"),
        ({"segmentation": [[4, 6, 14, 6, 14]]}, "odd count"),
        ({"segmentation": {"size": [5, 5], "counts": [25]}}, r"its mask is \[5, 5\]"),
        ({"segmentation": {"size": [20, 30], "counts": [5, 900]}}, "run lengths"),
        ({"segmentation": None, "bbox": None}, "neither a box nor a mask"),
        ({"segmentation": None, "bbox": [4, 6, -3, 5]}, "negative"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_data(tmp_path, annotations=[SQUARE | change]), "train")


@pytest.mark.parametrize("spelling", [float, str])
def test_an_id_may_be_spelt_as_a_float_or_as_text(tmp_path, spelling):
    ids = {"image_id": spelling(0), "category_id": spelling(7)}
    [record] = load_records(write_data(tmp_path, annotations=[SQUARE | ids]), "train")
    assert [x["category_id"] for x in record["annotations"]] == [0]


def test_a_box_that_disagrees_with_its_mask_gives_way(tmp_path):
    [record] = load_records(
        write_data(tmp_path, annotations=[SQUARE | {"bbox": [4, 6, 14, 14]}]), "train"
    )
    assert record["annotations"][0]["bbox"] == [4, 6, 14, 14]


def test_the_drawn_cases(shared):
    for case in sorted((shared / "data/cases").iterdir()):
        expected = json.loads((case / "expected.json").read_text("utf-8"))
        try:
            dataset = open_dataset(str(case), "train")
            has_masks = expected.get("mask_area")
            mapper = Mapper(is_train=True, augmentations=[], masks="full" if has_masks else None)
            objects = [mapper(record)["instances"] for record in dataset.records]
        except UserError as error:
            assert all(name in str(error) for name in expected["names"]), case.name
            continue
        area = sum(int(x.gt_masks.tensor.sum()) for x in objects) if has_masks else 0
        found = {
            "outcome": "ok",
            "images": len(objects),
            "classes": dataset.classes,
            "instances": sum(map(len, objects)),
            "mask_area": area,
        }
        assert found == {key: expected.get(key) for key in found}, case.name
        scores = perfect_scores(COCOMetric(str(case)))
        assert [x["AP"] for x in scores.values()] == pytest.approx(
            [100] * (2 if has_masks else 1)
        ), case.name


def test_16_bit_and_rotated_images(tmp_path):
    gray = np.arange(12, dtype=np.uint8).reshape(3, 4) * 20
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(gray)).save(tmp_path / "turned.png", exif=exif)
    for name in ("deep.png", "turned.png"):
        assert np.array_equal(read_rgb(tmp_path / name), np.stack([gray] * 3, axis=-1))


@pytest.mark.parametrize(("prob", "expected"), [(0, [0, 2]), (1, [1, 2])])
def test_left_and_right_swap_under_a_flip(prob, expected):
    classes = {"names": ["front_left_door", "front_right_door", "headlight"]}
    mapper = Mapper(is_train=True, augmentations=[T.RandomFlip(prob)], classes=classes)
    record = {"annotations": [{"bbox": [1, 1, 5, 5], "category_id": x} for x in (0, 2)]}
    assert (
        mapper.map_image(np.zeros((9, 9, 3), np.uint8), record)["instances"].gt_classes.tolist()
        == expected
    )


def test_a_data_set_registered_in_detectron2(tmp_path):
    write_data(tmp_path)
    annotation = SQUARE | {"category_id": 0, "bbox_mode": BoxMode.XYWH_ABS}
    record = {
        "file_name": str(tmp_path / "x.png"),
        "height": 20,
        "width": 30,
        "annotations": [annotation],
    }
    DatasetCatalog.register("squares", lambda: [record])
    MetadataCatalog.get("squares").thing_classes = ["box"]
    assert load_records("squares", "train")[0]["annotations"][0]["bbox"] == [4, 6, 14, 14]
    assert perfect_scores(COCOMetric("squares"))["segm"]["AP"] == pytest.approx(100)


def test_classes_are_matched_by_name(tmp_path):
    file = write_data(tmp_path, categories=[(7, "box"), (9, "other")])
    classes = ["other", "unseen", "box"]
    assert (
        load_records(file, "train", classes={"names": classes})[0]["annotations"][0]["category_id"]
        == 2
    )
    scores = perfect_scores(COCOMetric(file, classes={"names": classes}), classes)
    assert scores["segm"]["AP"] == pytest.approx(100)
    assert "n/a" in format_scores(scores)
    with pytest.raises(UserError, match="no name in common"):
        COCOMetric(file, classes={"names": ["cat"]})


def test_no_detections_score_zero(tmp_path):
    assert COCOMetric(write_data(tmp_path)).evaluate()["bbox"]["AP"] == 0
