"""`priorseg check`, the checks before training, and the held-out split."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_helpers import SQUARE, perfect_scores, write_data, write_image
from helpers import run_cli
from PIL import Image

import priorseg
from priorseg.data import open_dataset, read_rgb, shapes
from priorseg.data.checks import SHARED
from priorseg.evaluation import COCOMetric


def check(data, folder, *flags, status=0):
    outputs = "--json", folder / "check.json", "--sheet", folder / "sheet.jpg"
    run_cli("check", Path(data), *outputs, *flags, status=status)
    return json.loads((folder / "check.json").read_text("utf-8"))


def test_the_drawn_cases(shared, tmp_path, capsys):
    cases = sorted((shared / "data/cases").iterdir())
    assert len(cases) == 38
    for case in cases:
        expected = json.loads((case / "expected.json").read_text("utf-8"))
        expected.pop("note", None)
        names = expected.pop("names", [])
        facts = check(case, tmp_path, "--size 96", status=2 if names else 0)
        assert {key: facts[key] for key in expected} == expected, case.name
        printed = capsys.readouterr().err
        assert all(x in printed and x in str(facts["problems"]) for x in names), case.name
        if not names:
            scores = perfect_scores(COCOMetric(str(case)))
            kinds = 2 if expected["mask_area"] else 1
            assert [x["AP"] for x in scores.values()] == pytest.approx([100] * kinds), case.name
        steps = "train condinst_tiny train.max_iter=1 dataloader.train.total_batch_size=2 --data"
        run_cli(
            steps, case, "--out", tmp_path / case.name, status=0 if expected.get("mask_area") else 2
        )
    gray, deep = (shared / f"data/cases/image_gray{x}/images/frame_a.png" for x in ("", "16"))
    assert np.array_equal(read_rgb(gray), read_rgb(deep))


@pytest.mark.parametrize(
    ("tool", "dropped"),
    [
        ("roboflow", ["custom"]),
        ("labelstudio_polygons", []),
        ("via", []),
        ("cvat_rle_all_iscrowd", []),
        ("cvat_polygons", []),
        ("labelme_official", ["_background_"]),
    ],
)
def test_the_real_exports(shared, tmp_path, tool, dropped):
    folder = shutil.copytree(shared / "data/tool_exports" / tool, tmp_path / tool)
    content = json.loads(next(folder.glob("*.json")).read_text())
    for image in content["images"]:
        name = image["file_name"].replace("\\", "/").rpartition("/")[2]
        if not any(folder.rglob(name)):
            Image.new("1", (image["width"], image["height"])).save(folder / name, "PNG")
    dataset = open_dataset(str(folder), "train")
    names = dict.fromkeys(x["name"] for x in content["categories"])
    assert dataset.classes == [x for x in names if x not in dropped]
    assert len(dataset.records) == len(content["images"])
    assert len(list(dataset.objects())) == len(content["annotations"])
    for record, x in dataset.objects():
        rle = shapes.to_rle(x["segmentation"], record["height"], record["width"])
        tight = shapes.extent(rle)
        assert np.abs(np.subtract(tight, x["bbox"])).max() < 3 + np.ptp(tight) / 15


@pytest.mark.parametrize(
    ("truth", "results", "expected"),
    [
        (
            "coco_val2014_100/instances_val2014_100",
            "instances_val2014_fakebbox100_results",
            {"bbox": 50.46},
        ),
        (
            "coco_val2014_100/instances_val2014_100",
            "instances_val2014_fakesegm100_results",
            {"segm": 31.95},
        ),
        ("tumor_maskrcnn/gt", "results", {"bbox": 44.84, "segm": 47.45}),
    ],
)
def test_the_known_scores(shared, tmp_path, truth, results, expected):
    truth = shared / f"data/eval_pairs/{truth}.json"
    run_cli("eval", truth.with_stem(results), "--data", truth, "--json", tmp_path / "ap.json")
    scores = json.loads((tmp_path / "ap.json").read_text())
    assert {kind: round(scores[kind]["AP"], 2) for kind in expected} == expected


def test_every_problem_is_listed_and_stops_training(scenes, tmp_path, capsys):
    data = shutil.copytree(scenes, tmp_path / "data")
    content = json.loads((data / "train.json").read_text())
    for number, annotation in enumerate(content["annotations"][-25:]):
        annotation.update(id=7000 + number, category_id=99)
    (data / "train.json").write_text(json.dumps(content))
    (data / "train/0001.png").unlink()
    write_image(data / "train/0002.png")
    (data / "val/0003.png").write_bytes((data / "val/0003.png").read_bytes()[:-200])
    problems = check(data, tmp_path, status=2)["problems"]
    printed = capsys.readouterr().err
    wanted = [
        *(f"annotation {7000 + x}" for x in range(25)),
        "0001.png",
        "is 30x20",
        "val/0003.png",
    ]
    assert len(problems) == len(wanted)
    assert all(x in printed for x in wanted)
    run_cli("train condinst_tiny --data", data, "--out", tmp_path / "run", status=2)
    assert "28 problems" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_counts_levels_shared_images_and_the_sheet(tmp_path):
    sides = [0.1, 2, 10]  # times 40, at 800 px
    boxes = [SQUARE | {"bbox": [1, 1, x, x], "segmentation": None} for x in sides]
    for split in ("train", "val"):
        write_data(tmp_path / "data", f"{split}.json", f"{split}/x.png", boxes)
    facts = check(tmp_path / "data", tmp_path, "--config fcos_r50")
    assert (facts["images"], facts["splits"]["val"]["by_class"]) == (2, {"box": 3})
    assert list(facts["splits"]["val"]["by_level"].values()) == [1, 1, 0, 1, 0, 0]
    assert len(facts["warnings"][SHARED]) == 1
    assert read_rgb(tmp_path / "sheet.jpg").std() > 20


@pytest.mark.parametrize("config", ["yolox_s", "mask_rcnn_r50"])
def test_the_sheet_shows_any_familys_augmentations(scenes, tmp_path, config):
    facts = check(scenes, tmp_path, "--with gada --size 96 --config", config)
    assert (
        sum(facts["splits"]["train"]["by_level"].values()) == facts["splits"]["train"]["instances"]
    )
    assert SHARED not in facts["warnings"]
    assert Image.open(facts["contact_sheet"]).height > 2000


@pytest.fixture
def unsplit(scenes, tmp_path):
    """32 images, of which 16 are copies of the others."""
    folder = tmp_path / "data"
    shutil.copytree(scenes / "train", folder / "images")
    shutil.copy(scenes / "train.json", folder / "annotations.json")
    files = sorted((folder / "images").iterdir())
    for original, copy in zip(files[:16], files[16:], strict=True):
        shutil.copy(original, copy)
    return folder


def test_a_seed_chooses_the_held_out_images_and_no_copy_crosses_over(unsplit):
    def pictures(split, seed):
        records = open_dataset(str(unsplit), split, hold_out={"share": 0.25, "seed": seed}).records
        return [Path(x["file_name"]).read_bytes() for x in records]

    assert pictures("val", 0) == pictures("val", 0) != pictures("val", 1)
    assert (len(pictures("train", 0)), len(pictures("val", 0))) == (24, 8)
    assert not set(pictures("train", 0)) & set(pictures("val", 0))


def test_training_holds_out_and_eval_scores_the_same_images(unsplit, tmp_path, capsys, monkeypatch):
    seen, process = [], COCOMetric.process
    monkeypatch.setattr(
        COCOMetric, "process", lambda *x: seen.append(x[1][0]["file_name"]) or process(*x)
    )
    run, command = tmp_path / "run", "train condinst_tiny train.max_iter=1 --data"
    run_cli(command, unsplit, "--seed 3 --out", run)
    printed = capsys.readouterr().err
    assert "6 of the 32 images are held out" in printed
    assert "Training on 26 images" in printed
    run_cli("eval", run, "--data", unsplit)
    run_cli(command, unsplit, "--resume --seed 4 --out", run)
    assert seen == (run / "held_out.txt").read_text().splitlines() * 3

    run_cli("train", run / "config.yaml", "train.hold_out=0 --out", tmp_path / "all")
    assert "Training on 32 images" in capsys.readouterr().err
    assert not (tmp_path / "all/held_out.txt").exists()
    for change in ("train.hold_out=0", "--with gada", "--size 128"):
        run_cli(command, unsplit, change, "--resume --out", run, status=2)

    content = json.loads((unsplit / "annotations.json").read_text())
    content["images"].insert(0, content["images"][0] | {"id": 99, "file_name": "new.png"})
    write_image(unsplit / "new.png", (96, 96))
    (unsplit / "annotations.json").write_text(json.dumps(content))
    seen.clear()
    run_cli("eval", run, "--data", unsplit)
    assert seen == (run / "held_out.txt").read_text().splitlines()
    again = open_dataset(str(unsplit), "val", hold_out={"share": 0.2, "seed": 3})
    assert set(seen) <= {x["file_name"] for x in again.records}


def test_one_cap_for_model_and_metric_fits_the_data(run, tmp_path):
    grid = [
        [x, y, x + 1, y, x + 1, y + 1, x, y + 1] for x in range(0, 30, 2) for y in range(0, 20, 2)
    ]
    annotations = [SQUARE | {"bbox": None, "segmentation": [x]} for x in grid]
    file = Path(write_data(tmp_path, annotations=annotations, categories=[(7, "disc")]))
    assert perfect_scores(COCOMetric(str(file)))["segm"]["AP"] == pytest.approx(100)
    assert perfect_scores(COCOMetric(str(file), max_detections=100))["segm"]["AP"] < 70

    flags = "train.max_iter=1 model.selector.threshold=0 model.selector.nms_threshold=1"
    run_cli("train condinst_tiny --size 192", flags, "--data", file, "--out", tmp_path / "run")
    assert len(priorseg.load(tmp_path / "run")(tmp_path / "x.png")) == 300

    model, counts = priorseg.load(run), []
    model.model.second.selector.threshold, model.model.second.selector.nms_threshold = 0, 1
    model.model.register_forward_hook(lambda *x: counts.append(len(x[2][0]["instances"])))
    model.evaluate(file)
    model(tmp_path / "x.png")
    assert counts[0] > 200 > 100 >= counts[1]
