"""The shift audit, the evaluation's page and studies, against answers that are known."""

import json
import re
import shutil
import subprocess
from itertools import product

import cv2
import numpy as np
import pytest
import torch
from helpers import run_cli
from PIL import Image
from scipy import stats

import priorseg
from priorseg.analysis import audit_shifts
from priorseg.analysis.delta_ap import extremes
from priorseg.analysis.differences import paired
from priorseg.analysis.dips import Curve, find_period
from priorseg.analysis.probes import NetworkProbe, Probe
from priorseg.analysis.shift_page import finding
from priorseg.analysis.study import _reuse
from priorseg.analysis.study_file import read_study
from priorseg.data import open_dataset, read_rgb
from priorseg.engine.trainer import Trainer
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric

NAMES = ["<script>document.title='ran'</script>", "$x$"]


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """Each image has a red and a green square, 40 px wide."""
    folder, random, annotations = tmp_path_factory.mktemp("squares"), np.random.default_rng(0), []
    for image in range(6):
        pixels = np.zeros((100, 200, 3), np.uint8)
        for kind in range(2):
            x, y = (random.integers(5, 55, 2) + np.array([100 * kind, 0])).tolist()
            pixels[y : y + 40, x : x + 40, kind] = 255
            outline = [[x, y, x + 40, y, x + 40, y + 40, x, y + 40]]
            thing = {"image_id": image, "category_id": kind, "bbox": [x, y, 40, 40]}
            annotations.append(thing | {"id": len(annotations), "segmentation": outline})
        Image.fromarray(pixels).save(folder / f"{image}.png")
    content = {
        "images": [
            {"id": x, "file_name": f"{x}.png", "height": 100, "width": 200} for x in range(6)
        ],
        "categories": [{"id": n, "name": x} for n, x in enumerate(NAMES)],
        "annotations": annotations,
    }
    (folder / "val.json").write_text(json.dumps(content))
    return folder / "val.json"


def detector(score):
    """Finds the squares exactly, and scores each by its centre."""

    def detect(rgb):
        found = [cv2.boundingRect((rgb[..., x] > 185).view(np.uint8)) for x in range(2)]
        return {
            "boxes": [[x, y, x + w, y + h] for x, y, w, h in found],
            "scores": [score(x + w // 2, y + h // 2) for x, y, w, h in found],
            "labels": NAMES,
        }

    return detect


def in_browser(page):
    """The page's DOM, after any script in it has had its chance."""
    text = page.read_text()
    assert not re.search(r"<script|(src|href)=\"(?!data:)", text)
    if not (browser := shutil.which("chromium")):
        return text
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    flags.append(f"--user-data-dir={page.parent / 'profile'}")
    return subprocess.run([browser, *flags, page.as_uri()], capture_output=True, text=True).stdout


@pytest.mark.parametrize(("period", "place"), [(16, 0), (24, 7), (32, 20)])
def test_a_planted_dip_is_found(squares, period, place):
    noise = np.random.default_rng(0)

    def score(x, y):
        is_low = [(z - place + 1) % period <= 2 for z in (x, y)]
        return 0.9 - 0.2 * sum(is_low) + noise.normal(0, 0.01)

    grid = audit_shifts(detector(score), squares)["grid"]
    assert (grid["period"], grid["place"]) == (period, place)
    assert grid["depth"] == pytest.approx(0.2, abs=0.02)


def test_a_perfect_detector_is_flat(squares):
    facts = audit_shifts(detector(lambda *_: 0.9), squares)
    assert [facts[x] for x in ("AP", "shifted_AP", "delta_AP")] == pytest.approx([100, 100, 0])
    assert facts["grid"] is None and facts["dip"] == pytest.approx(0)
    assert {x for curve in facts["curves"] for x in curve["scores"]} == {0.9}


def test_noise_has_no_period(squares):
    assert audit_shifts(detector(lambda *_: np.random.uniform(0.5, 1)), squares)["grid"] is None


@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_drift_has_no_period(count):
    for _ in range(10):
        walks = np.random.normal(0, 0.01, (count, 64)).cumsum(1)
        assert (
            find_period([Curve(0, 0, 0, np.random.uniform(99), None, x) for x in walks], 64) is None
        )


def test_the_shifted_set_puts_an_object_of_each_image_on_a_boundary(squares, tmp_path):
    def blind_on_corners(rgb):
        found = detector(lambda x, y: 0.9 - 0.3 * (x % 16 == 0) - 0.3 * (y % 16 == 0))(rgb)
        kept = [n for n, x in enumerate(found["scores"]) if x > 0.5]
        return {key: [values[n] for n in kept] for key, values in found.items()}

    facts = audit_shifts(blind_on_corners, squares, tmp_path)
    assert facts["AP"] == pytest.approx(100) and facts["shifted_AP"] == pytest.approx(50, abs=1)
    assert facts["dip"] > 0.05
    assert json.loads((tmp_path / "shift.json").read_text()) == facts
    page = in_browser(tmp_path / "shift.html")
    assert "<title>Shift audit" in page and "&lt;script&gt;" in page and "$x$" in page


def test_a_resize_in_the_detector_does_nothing_to_the_canvas():
    for shape in ((100, 200), (333, 1000), (900, 500)):
        picture = Probe(id, [], (128, 213)).place(np.zeros((*shape, 3), np.uint8), 32)
        assert min(picture.canvas) == 128 or max(picture.canvas) == 213
        assert min(np.subtract(picture.canvas, picture.pixels.shape[:2])) >= 32


def test_delta_ap_comes_near_the_range_over_every_choice(squares):
    metric, random = COCOMetric(open_dataset(str(squares), "val")), np.random.default_rng(0)
    truth = [x for x in metric.matching([], "bbox").truth if x["image_id"] <= 5]
    versions = [
        [
            x
            | {
                "score": random.random(),
                "bbox": x["bbox"] if random.random() < 0.7 else [0, 0, 3, 3],
            }
            for x in truth
        ]
        for _ in range(2)
    ]

    def ap50(results):
        metric.results = results
        return metric.evaluate()["bbox"]["AP50"]

    every = [
        ap50([x for n, own in enumerate(versions) for x in own if choice[x["image_id"] - 1] == n])
        for choice in product((0, 1), repeat=5)
    ]
    found = list(map(ap50, extremes(metric, versions)))
    assert set(found) <= set(every) and found == pytest.approx([min(every), max(every)], abs=1)
    assert max(every) > min(every) + 10


def test_our_models_boxes_come_back_to_their_place(run, scenes, tmp_path):
    model, rgb = priorseg.load(run, "cpu", "float32"), read_rgb(scenes / "val/0001.png")
    probe = NetworkProbe(model)
    for found in probe.detect(probe.place(rgb, 64), [(0, 0), (64, 32)]):
        gaps = (found.pred_boxes.tensor[:5] - model(rgb).pred_boxes.tensor[0]).abs().amax(1)
        assert gaps.min() < 8
    run_cli("shift", run, "--sweeps 1 --sample 2 --data", scenes, "--out", tmp_path)
    facts = json.loads((tmp_path / "shift.json").read_text())
    assert facts["AP"] > 0 and facts["levels"][0]["stride"] == 8


def test_an_objects_level_is_the_one_that_finds_it(run, scenes):
    """Every box suits stride 8 by its size. Here only stride 16 may speak."""
    model = priorseg.load(run / "step1", "cpu", "float32")
    torch.nn.init.constant_(model.model.head.classifier.bias, -100)
    torch.nn.init.zeros_(model.model.coarse_head.classifier.weight)
    torch.nn.init.constant_(model.model.coarse_head.classifier.bias, 100)
    facts = audit_shifts(model, scenes, sweeps=2, sample=1)
    assert facts["curves"] and 8 not in {x["stride"] for x in facts["curves"]}


def test_a_period_is_told_even_if_the_boundaries_have_no_dip():
    grid = {"period": 16, "place": 4, "depth": 0.2}
    facts = {"objects": 9, "dip": 0, "standard_error": 0.01, "grid": grid, "knows_levels": True}
    assert "No dip" in finding(facts) and "every 16 px" in finding(facts)


def test_a_score_taken_apart(squares, tmp_path):
    """One class is perfect. Of the other, one is missed and one narrow, and there is a ghost."""
    results = [x | {"score": 0.9} for x in json.loads(squares.read_text())["annotations"]]
    x, y = results[3]["bbox"][:2]
    results[3]["segmentation"] = [[x, y, x + 33, y, x + 33, y + 40, x, y + 40]]
    results[1] |= {
        "bbox": [0, 96, 4, 4],
        "segmentation": [[0, 96, 4, 96, 4, 100, 0, 100]],
        "score": 1,
    }
    (tmp_path / "results.json").write_text(json.dumps(results))
    run_cli("eval", tmp_path / "results.json", "--data", squares, "--out", tmp_path)
    facts = json.loads((tmp_path / "eval.json").read_text())
    assert facts["by_class"][NAMES[0]] == {
        "objects": 6,
        "AP": pytest.approx(100),
        "AP50": pytest.approx(100),
    }
    assert facts["by_class"]["$x$"]["AP50"] == pytest.approx(100 * 5 / 6 * 84 / 101)
    by_iou = facts["by_iou"]
    assert by_iou["0.50"] == by_iou["0.80"] > by_iou["0.85"] == by_iou["0.95"]  # its IoU is 0.825
    assert facts["scores"]["boundary"]["AP"] < facts["scores"]["segm"]["AP"]
    assert {name: x["count"] for name, x in facts["errors"].items() if x["count"]} == {
        "background": 1,
        "missed": 1,
    }
    assert [sum(x) for x in facts["score_histogram"].values()] == [11, 1]
    assert facts["worst"] == [{"image": "0.png", "missed": 1, "false": 1}]
    page = in_browser(tmp_path / "eval.html")
    assert "<title>Evaluation" in page and "&lt;script&gt;" in page and "$x$" in page


def test_a_models_page_has_its_masks_histogram_and_replaces_only_its_own(run, scenes, tmp_path):
    for _ in range(2):
        run_cli("eval", run, "--data", scenes, "--out", tmp_path)
    counts = json.loads((tmp_path / "eval.json").read_text())["mask_histogram"]
    assert counts[0] > counts[10] > 0
    (tmp_path / "eval.html").write_text("mine")
    run_cli("eval", run, "--data", scenes, "--out", tmp_path, status=2)
    assert (tmp_path / "eval.html").read_text() == "mine"


def test_the_share_of_foreground_points(squares, tmp_path):
    """A 40 px square has the points of stride 8 that are within 12 px of its centre."""
    run_cli(
        "check", squares, "--size 120 --json", tmp_path / "a.json", "--sheet", tmp_path / "a.jpg"
    )
    [split] = json.loads((tmp_path / "a.json").read_text())["splits"].values()
    points = 13 * 25 + 7 * 13 + 4 * 7 + 2 * 4 + 1 * 2
    boxes = [x["bbox"] for x in json.loads(squares.read_text())["annotations"]]
    near = [
        [sum(abs(x - side - 20) < 12 for x in range(4, 200, 8)) for side in box[:2]]
        for box in boxes
    ]
    assert split["foreground_share"] == pytest.approx(np.prod(near, axis=1).sum() / 6 / points)


def test_the_interval_is_students():
    values, baseline = [41.0, 43.5, 42.2], [40.0, 42.0, 41.4]
    result = paired(values, baseline, higher_is_better=True)
    assert result["interval"] == pytest.approx(
        stats.ttest_rel(values, baseline).confidence_interval()
    )
    assert result["verdict"] == "better" and paired(values, baseline, False)["verdict"] == "worse"
    assert paired([41, 39], [40, 40], True)["verdict"] == "no detectable difference"
    assert paired([50], [40], True)["verdict"] == "too few seeds to tell"


STUDY = """
config: condinst_tiny
seeds: [0, 1, 2]
batch: 4
audit: false
set: {train.max_iter: 30, train.eval_period: 0, model.head.depth: 1}
variants:
  <script>: {}
  crippled: {set: {optimizer.lr: 1e-9}}
"""


@pytest.mark.slow
def test_a_twin_is_no_different_and_a_cripple_is_worse(scenes, tmp_path):
    (tmp_path / "s.yaml").write_text(STUDY.replace("max_iter: 30", "max_iter: 200"))
    run_cli("study", tmp_path / "s.yaml", "--data", scenes, "--out", tmp_path)
    variants = json.loads((tmp_path / "study.json").read_text())["variants"]
    assert [x["verdict"] for x in variants.values()] == [None, "no detectable difference", "worse"]


def test_a_study_resumes_and_reuses_its_baseline(scenes, tmp_path, monkeypatch):
    text = STUDY.replace("[0, 1, 2]", "[0, 1]").replace("30", "4, train.checkpointer.period: 2")
    (tmp_path / "s.yaml").write_text(
        text.replace("crippled: {set: {optimizer.lr: 1e-9}}", "two: {with: sodet}")
    )
    command, steps, step = (
        ("study", tmp_path / "s.yaml", "--data", scenes, "--out", tmp_path),
        [],
        Trainer.run_step,
    )

    def counted(trainer):
        steps.append(trainer.iter)
        if len(steps) == 7:
            raise KeyboardInterrupt
        step(trainer)

    monkeypatch.setattr(Trainer, "run_step", counted)
    run_cli(*command, status=130)
    run_cli(*command)
    assert len(steps) == 6 * 4 + 1
    variants = json.loads((tmp_path / "study.json").read_text())["variants"]
    assert variants["<script>"]["measures"]["mask_AP"]["interval"] == [0, 0]
    first = priorseg.load(tmp_path / "runs/two/seed1").model.first.state_dict()
    baseline = priorseg.load(tmp_path / "runs/baseline/seed1").model.state_dict()
    torch.testing.assert_close(first, baseline, rtol=0, atol=0)
    assert "&lt;script&gt;" in in_browser(tmp_path / "study.html")
    (tmp_path / "s.yaml").write_text(text.replace("batch: 4", "batch: 2"))
    run_cli(*command, status=2)


def test_a_study_audits_again_for_more_sweeps(scenes, tmp_path):
    text = "config: condinst_tiny\nseeds: [0]\nset: {train.max_iter: 1}\nvariants: {twin: {}}"
    for sweeps in (1, 2):
        (tmp_path / "s.yaml").write_text(f"{text}\naudit_sweeps: {sweeps}")
        run_cli("study", tmp_path / "s.yaml", "--data", scenes, "--out", tmp_path)
        audit = json.loads((tmp_path / "runs/twin/seed0/shift.json").read_text())
        assert audit["swept_images"] == sweeps
    measures = json.loads((tmp_path / "study.json").read_text())["variants"]["twin"]["measures"]
    assert measures["unshifted_AP"]["values"] == [audit["AP"]]


def test_only_the_same_network_is_a_step_one(scenes, tmp_path):
    variants = """
      a: {with: [sodet, sgfem]}
      b: {with: sodet, config: condinst_r50}
      c: {with: sodet, size: 64}"""
    (tmp_path / "s.yaml").write_text(f"config: condinst_r18\nvariants: {variants}")
    study = read_study(tmp_path / "s.yaml", str(scenes))
    baseline, *others = (study.config_of(x, 0, tmp_path) for x in study.all_variants().values())
    assert [_reuse(x, baseline) for x in others] == [True, False, False]


def test_a_sweep_is_every_combination(tmp_path):
    sweep = "sweep: {optimizer.lr: [1e-3, 0.01], model.glrdn.weight: [5]}\nsweep_with: glrdn"
    (tmp_path / "s.yaml").write_text(f"config: condinst_tiny\ndata: .\nwith: gada\n{sweep}")
    variants = read_study(tmp_path / "s.yaml").all_variants()
    assert [x.priors for x in variants.values()] == [["gada"], *[["gada", "glrdn"]] * 2]
    assert list(variants)[1] == "optimizer.lr=1e-3, model.glrdn.weight=5"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("config: a\nvariants: {x: {}}", "names no `data`"),
        ("config: a\ndata: b\nvariants: {x: {wiht: gada}}", "wiht"),
        ("config: a\ndata: b\nvariants: {x: {}, x: {size: 64}}", "twice"),
        ("config: a\ndata: b\nvariants: {x: {}}\nseeds: [1, 1]", "repeats a seed"),
        ("config: !!python/object/apply:os.getcwd []", "not a study"),
        ("init: 2024-13-45", "not a study"),
        ("", "not a study"),
    ],
)
def test_a_wrong_study_is_refused(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_study(tmp_path / "s.yaml")
