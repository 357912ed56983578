import json
from pathlib import Path

import numpy as np
import pytest
from data_helpers import SQUARE, masks_of, perfect_scores, write_data, write_image
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data import transforms as T
from detectron2.structures import BoxMode
from PIL import Image

from priorseg.data import Mapper, has_split, load_records, open_dataset, read_rgb
from priorseg.data.images import read_preview, read_size
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric, format_scores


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
    with pytest.raises(UserError, match="no val split"):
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


def test_a_polygon_inside_another_is_a_hole_only_where_the_area_says_so(tmp_path):
    ring = SQUARE | {"segmentation": [*SQUARE["segmentation"], [6, 8, 12, 8, 12, 12, 6, 12]]}
    file = write_data(tmp_path, annotations=[ring | {"area": 56}, ring | {"area": 80}, ring])
    assert [x.sum() for x in masks_of(load_records(file, "train")[0])] == [56, 80, 80]


def test_roboflows_parent_may_have_its_childs_name(tmp_path):
    dataset = open_dataset(write_data(tmp_path, categories=[(0, "box"), (7, "box")]), "train")
    assert (dataset.classes, dataset.category_ids) == (["box"], [7])


def test_categories_of_one_name_are_one_class(tmp_path):
    annotations = [SQUARE, SQUARE | {"category_id": 9}]
    file = write_data(tmp_path, annotations=annotations, categories=[(9, "box"), (7, "box")])
    assert [x["category_id"] for x in load_records(file, "train")[0]["annotations"]] == [0, 0]


def test_an_object_is_clipped_to_its_image_or_left_out(tmp_path):
    past = [[[20, 6, 50, 6, 50, 14, 20, 14]], [[40, 6, 50, 6, 50, 14]]]
    annotations = [SQUARE | {"bbox": None, "segmentation": x} for x in past]
    dataset = open_dataset(write_data(tmp_path, annotations=annotations), "train")
    assert [x["bbox"] for x in dataset.records[0]["annotations"]] == [[20, 6, 30, 14]]
    assert len(dataset.findings.repairs) == 2


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("X.PNG", "x.png"),
        ("\u00e9.png", "e\u0301.png"),
        ("/data/upload/3/a%20b.png", "images/a b.png"),
        ("C:\\Users\\me\\monday\\x.png", "shots/monday/x.png"),
    ],
)
def test_a_name_written_on_another_system_is_found(tmp_path, written, stored):
    file = Path(write_data(tmp_path, image=stored))
    write_image(tmp_path / "shots/tuesday" / ("x.png" if "monday" in stored else "y.png"))
    file.write_text(file.read_text().replace('"x.png"', json.dumps(written)))
    assert load_records(str(file), "train")[0]["file_name"] == str(tmp_path / stored)


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    write_data(tmp_path, "train.json", "train/other.png")
    write_data(tmp_path, "val.json", "val/x.png")
    with pytest.raises(UserError, match=r"x\.png is not below"):
        open_dataset(str(tmp_path), "train")


def test_data_is_read_afresh(tmp_path):
    counts = []
    for annotations in ([SQUARE], [SQUARE, SQUARE]):
        [record] = load_records(write_data(tmp_path, annotations=annotations), "train")
        counts.append(len(record["annotations"]))
    assert counts == [1, 2]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_way_to_a_size_agrees_on_a_turned_image(tmp_path, suffix, orientation):
    exif, file = Image.Exif(), tmp_path / f"x.{suffix}"
    exif[0x0112] = orientation
    Image.new("RGB", (48, 32)).save(file, exif=exif)
    upright = (48, 32) if orientation > 4 else (32, 48)
    assert read_rgb(file).shape[:2] == read_size(file) == read_preview(file)[1] == upright


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("RGBA", "png"), ("CMYK", "jpg"), ("CMYK", "tif")]
)
def test_colour_modes(tmp_path, mode, suffix):
    Image.new("RGB", (16, 16), (204, 51, 0)).convert(mode).save(tmp_path / f"x.{suffix}")
    assert np.abs(read_rgb(tmp_path / f"x.{suffix}") - np.array([204, 51, 0])).max() <= 2


def test_the_limits(tmp_path):
    Image.new("1", (16_001, 10_000)).save(tmp_path / "huge.png")
    with pytest.raises(UserError, match="160 megapixels"), pytest.warns(Warning):
        read_rgb(tmp_path / "huge.png")
    with pytest.raises(UserError, match="10,001 objects"):
        open_dataset(write_data(tmp_path, annotations=[SQUARE] * 10_001), "train")
    with (tmp_path / "a.json").open("wb") as stream:
        stream.truncate(4 * 2**30 + 1)
    with pytest.raises(UserError, match="limit of 4 GB"):
        open_dataset(str(tmp_path / "a.json"), "train")


@pytest.mark.parametrize(("more", "objects"), [({"attributes": {"occluded": False}}, 2), ({}, 1)])
def test_cvats_painted_masks_beside_polygons_are_objects(tmp_path, more, objects):
    painted = {"segmentation": {"size": [20, 30], "counts": [100, 40, 460]}, "iscrowd": 1}
    annotations = [SQUARE | more, SQUARE | painted | more]
    dataset = open_dataset(write_data(tmp_path, annotations=annotations), "train")
    assert len(list(dataset.objects())) == objects
    assert "crowd" in "".join(dataset.findings.notes())


def test_two_files_of_annotations_are_not_chosen_between(tmp_path):
    for name in ("batch1.json", "batch2_annotations.json"):
        write_data(tmp_path, name)
    with pytest.raises(UserError, match="several files"):
        open_dataset(str(tmp_path), "train")


def test_an_images_id_cannot_be_a_list(tmp_path):
    file = Path(write_data(tmp_path, annotations=[]))
    file.write_text(file.read_text().replace('"id": 0', '"id": []'))
    with pytest.raises(UserError, match="neither a number nor text"):
        open_dataset(str(file), "train")
