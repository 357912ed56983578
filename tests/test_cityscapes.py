"""Files drawn in Cityscapes' format, with cityscapesscripts' label table as the authority."""

import json

import numpy as np
import pytest
import torch
from cityscapesscripts.helpers.labels import labels, name2label
from detectron2.structures import BitMasks, Instances
from helpers import run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from priorseg.data import open_dataset, shapes
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric, format_scores

SCORED = [x for x in labels if x.hasInstances and not x.ignoreInEval]


def draw_ids():
    """A 20x20 patch of every label, an instance where it has them; and a group of cars."""
    ids = np.full((128, 256), name2label["road"].id, np.uint16)
    for place, label in enumerate(x for x in labels if x.id >= 0):
        top, left = 24 * (place // 10), 24 * (place % 10)
        ids[top : top + 20, left : left + 20] = label.id * (1000 if label.hasInstances else 1)
    ids[100:128, 200:256] = name2label["car"].id
    ids[100:120, 10:30] = ids[100:120, 50:60] = name2label["car"].id * 1000 + 1  # in two pieces
    return ids


@pytest.fixture
def city(tmp_path):
    for split, name in (("train", "ulm"), ("val", "lindau"), ("val", "munster")):
        stem, ids = f"{split}/{name}/{name}_000000_000019", draw_ids()
        picture = (ids[..., None] * np.array([7, 13, 29]) % 251).astype(np.uint8)
        for file, pixels in (
            (f"gtFine/{stem}_gtFine_instanceIds.png", ids),
            (f"leftImg8bit/{stem}_leftImg8bit.png", picture),
        ):
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / file)
    return tmp_path


def test_the_reader_follows_the_label_table(city):
    dataset, ids = open_dataset(str(city), "val"), draw_ids()
    assert dataset.classes == [x.name for x in SCORED]
    assert dataset.category_ids == [x.id for x in SCORED]
    assert len(dataset.records) == 2
    found = {}
    for x in dataset.records[0]["annotations"]:
        mask = shapes.decode(x["segmentation"]) > 0
        [value], (rows, columns) = np.unique(ids[mask]).tolist(), mask.nonzero()
        assert np.array_equal(mask, ids == value)
        assert x["bbox"] == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        found[value] = (dataset.classes[x["category_id"]], x["iscrowd"])
    assert found == {x.id * 1000: (x.name, 0) for x in SCORED} | {26: ("car", 1), 26001: ("car", 0)}


@settings(derandomize=True, deadline=None)
@given(
    arrays(np.uint16, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.integers(0, 2))
)
def test_encoding_every_id_at_once_is_pycocotools_encoding(ids):
    assert dict(shapes.encode_each(ids)) == {x: shapes.encode(ids == x) for x in np.unique(ids)}


def score(city, change=lambda masks: masks):
    metric = COCOMetric(str(city), protocol="cityscapes")
    for record in metric.dataset.records:
        objects = [x for x in record["annotations"] if not x["iscrowd"]]
        masks = change(np.stack([shapes.decode(x["segmentation"]) for x in objects]))
        masks = BitMasks(torch.from_numpy(masks))
        found = Instances(
            (128, 256), pred_masks=masks.tensor, pred_boxes=masks.get_bounding_boxes()
        )
        found.scores = torch.linspace(0.9, 0.5, len(objects))
        found.pred_classes = torch.tensor([x["category_id"] for x in objects])
        metric.process([record], [{"instances": found}])
    return metric.evaluate()


def test_perfect_predictions_score_100_under_both_metrics(city, monkeypatch):
    monkeypatch.chdir(city)
    before, scores = set(city.rglob("*")), score(city)
    assert list(scores) == ["bbox", "segm", "cityscapes"]
    assert [x[key] for x in scores.values() for key in ("AP", "AP50", "AP75")] == pytest.approx(
        [100] * 9
    )
    assert "Cityscapes segm" in format_scores(scores)
    assert set(city.rglob("*")) == before


def test_masks_of_iou_two_thirds_pass_four_thresholds_of_ten(city):
    scores = score(city, lambda masks: np.roll(masks, 4, axis=1))
    for kind in ("segm", "cityscapes"):
        assert [scores[kind][x] for x in ("AP", "AP50", "AP75")] == pytest.approx([40, 100, 0])


def test_train_and_eval_take_the_folder(city, scenes, capsys):
    run = city / "run"
    run_cli("train condinst_tiny train.max_iter=2 --batch 1 --data", city, "--out", run)
    run_cli("eval", run, "--protocol cityscapes --data", city, "--json", city / "ap.json")
    assert list(json.loads((city / "ap.json").read_text())) == ["bbox", "segm", "cityscapes"]
    run_cli("eval", run, "--protocol cityscapes --data", scenes, status=2)
    assert "gtFine" in capsys.readouterr().err


def test_a_missing_image_is_named(city):
    next(city.glob("leftImg8bit/val/lindau/*")).unlink()
    with pytest.raises(UserError, match="lindau_000000_000019_leftImg8bit"):
        open_dataset(str(city), "val")


def test_coco_minitrain_takes_its_images_from_train2017(scenes, tmp_path):
    (tmp_path / "annotations").mkdir()
    (tmp_path / "train2017").symlink_to(scenes / "train")
    (tmp_path / "val2017").symlink_to(scenes / "val")
    for name, split in (("minitrain", "train"), ("train", "train"), ("val", "val")):
        (tmp_path / f"annotations/instances_{name}2017.json").symlink_to(scenes / f"{split}.json")
    mini = open_dataset(str(tmp_path / "annotations/instances_minitrain2017.json"), "train")
    assert mini.records == open_dataset(str(tmp_path), "train").records
