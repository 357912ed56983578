"""YOLO's labels, and folders of instance-id PNGs."""

import numpy as np
import pytest
from data_helpers import masks_of, write_file, write_image
from PIL import Image

from priorseg.data import has_split, open_dataset
from priorseg.errors import UserError

# In a 30x20 image, both span x from 6 to 18 and y from 5 to 15.
BOX, POLYGON = "1 0.4 0.5 0.4 0.5", "0 0.2 0.25 0.6 0.25 0.6 0.75 0.2 0.75"


def write_yolo(root, yaml, image="images/{}/a.png", lines=(POLYGON, BOX), splits=("train", "val")):
    write_file(root / "data.yaml", f"{yaml}\nnames: [no, '007']")
    for split in splits:
        write_image(root / image.format(split))
        label = image.format(split).replace("images", "labels").replace(".png", ".txt")
        write_file(root / label, "\r\n".join(lines) + "\r\n\r\n", "utf-8-sig")
    return str(root)


@pytest.mark.parametrize(
    ("yaml", "image"),
    [
        ("path: ../datasets/mine\ntrain: images/train\nval: images/val\ntest:", "images/{}/a.png"),
        ("train: ../train/images\nval: ../val/images\ntest: ../test/images", "{}/images/a.png"),
        ("train: C:\\mine\\images\\train\nval: /home/me/mine/images/val", "images/{}/a.png"),
        ("path: inner\ntrain: [train]\nval: [val]", "inner/{}/a.png"),
        ("train: train.txt\nval: val.txt", "images/{}/a.png"),
        ("", "{}/images/a.png"),
    ],
)
def test_yolo_layouts(tmp_path, yaml, image):
    for split in ("train", "val"):
        write_file(tmp_path / f"{split}.txt", f"data/{image.format(split)}\n")
    for name in (write_yolo(tmp_path, yaml, image), str(tmp_path / "data.yaml")):
        dataset = open_dataset(name, "val")
        [record] = dataset.records
        assert (dataset.classes, dataset.category_ids) == (["no", "007"], [0, 1])
        assert record["file_name"] == str(tmp_path / image.format("val"))
        polygon, box = record["annotations"]
        assert polygon["bbox"] == box["bbox"] == pytest.approx([6, 5, 18, 15])
        assert masks_of(record | {"annotations": [polygon]})[0].sum() == 120
        assert (box["category_id"], "segmentation" in box) == (1, False)


def test_yolo_with_a_classes_txt_and_an_empty_image(tmp_path):
    write_file(tmp_path / "classes.txt", "a cat\ndog\n")
    write_file(tmp_path / "notes.json", '{"categories": []}')
    write_file(tmp_path / "labels/a.b.txt", BOX)
    write_image(tmp_path / "images/a.b.jpg")
    write_image(tmp_path / "images/empty.jpg")
    dataset = open_dataset(str(tmp_path), "train")
    assert dataset.classes == ["a cat", "dog"]
    assert [len(x["annotations"]) for x in dataset.records] == [1, 0]
    assert not has_split(str(tmp_path), "val")


def test_every_bad_line_is_named(tmp_path):
    lines = [
        "2 0.5 0.5 0.1 0.1",
        BOX,
        "0 12 9 5 5",
        "0 0.5 0.5 0.1",
        "0 nan 0.5 0.1 0.1",
        "0 0,5 1 1 1",
    ]
    write_yolo(tmp_path, "train: images/train", lines=lines)
    write_file(tmp_path / "labels/train/lost.txt", BOX)
    with pytest.raises(UserError) as refusal:
        open_dataset(str(tmp_path), "train")
    named = [f"a.txt, line {x}:" in str(refusal.value) for x in range(1, 7)]
    assert named == [True, False, True, True, True, True]
    assert "lost.txt has no image" in str(refusal.value)


def ids_picture(first=1, second=2):
    ids = np.zeros((20, 30), np.uint16)
    ids[2:12, 2:12], ids[5:8, 5:8], ids[14:, 20:] = first, 0, second
    return ids


def write_masks(root, picture, image="images/a.jpg", mask="masks/a.png"):
    write_image(root / image)
    (root / mask).parent.mkdir(parents=True, exist_ok=True)
    picture.save(root / mask)
    return str(root)


def as_palette(ids):
    picture = Image.fromarray(ids.astype(np.uint8)).convert("P")
    picture.putpalette([9, 9, 9] * 256)
    return picture


def with_border(ids):
    ids[0] = 255
    return as_palette(ids)


@pytest.mark.parametrize(
    "picture",
    [
        Image.fromarray(ids_picture(256, 512)),
        as_palette(ids_picture()),
        with_border(ids_picture()),
        Image.fromarray(np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0]], np.uint8)[ids_picture()]),
    ],
    ids=["16 bits", "palette", "VOC", "colours"],
)
def test_each_id_is_an_object_with_its_hole(tmp_path, picture):
    [record] = open_dataset(write_masks(tmp_path, picture), "train").records
    assert np.array_equal(masks_of(record), [ids_picture() == 1, ids_picture() == 2])
    assert [x["bbox"] for x in record["annotations"]] == [[2, 2, 12, 12], [20, 14, 30, 20]]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/images/a.jpg", "{}/instances/a.png"),
        ("images/{}/a.jpg", "masks/{}/a.png"),
        ("{}/PNGImages/a.png", "{}/PedMasks/a_mask.png"),
    ],
)
def test_mask_layouts_and_classes(tmp_path, image, mask):
    write_file(tmp_path / "classes.txt", "cat\ndog")
    for split in ("train", "val"):
        picture = Image.fromarray(ids_picture(2001, 1001))
        write_masks(tmp_path, picture, image.format(split), mask.format(split))
    dataset = open_dataset(str(tmp_path), "val")
    [record] = dataset.records
    assert record["file_name"] == str(tmp_path / image.format("val"))
    found = {dataset.classes[x["category_id"]]: x["bbox"][0] for x in record["annotations"]}
    assert found == {"dog": 2, "cat": 20}


def test_masks_that_cannot_be_trusted(tmp_path):
    gray = Image.fromarray(ids_picture(255, 255).astype(np.uint8))
    [warning] = open_dataset(write_masks(tmp_path, gray), "train").findings.warnings
    assert "read as one object" in warning
    write_masks(tmp_path, gray, "images/b.jpg", "masks/b.jpg")
    write_image(tmp_path / "images/c.jpg")
    with pytest.raises(UserError, match=r"(?s)c\.jpg has no mask.*b\.jpg does not hold exact"):
        open_dataset(str(tmp_path), "train")


def test_yolo_follows_its_path_and_links_and_minds_no_stray_json(tmp_path):
    write_yolo(tmp_path / "far", "")
    (tmp_path / "far/images/train/linked").symlink_to(tmp_path / "far/images/val")
    near = write_yolo(
        tmp_path / "near", f"path: {tmp_path / 'far'}\ntrain: images/train\nval: vall"
    )
    write_file(tmp_path / "near/train_stats.json", '{"images": 3}')
    dataset = open_dataset(near, "train")
    found = [x["file_name"].removeprefix(str(tmp_path)) for x in dataset.records]
    assert found == ["/far/images/train/a.png", "/far/images/train/linked/a.png"]
    assert "vall" in "".join(dataset.findings.notes())
