"""Pictures, videos and the demo."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import ROOT, python, run_cli, words
from PIL import Image

import priorseg
from priorseg.data import open_dataset, read_rgb, shapes
from priorseg.evaluation import COCOMetric
from priorseg.inference import fonts
from priorseg.inference.drawing import ObjectColors, class_color, draw
from priorseg.workflows.tools import demo


def found(boxes, classes, scores=None, size=(400, 400)):
    fields = {"pred_boxes": Boxes(torch.tensor(boxes)), "pred_classes": torch.tensor(classes)}
    return Instances(size, **fields, scores=torch.tensor(scores or [1.0] * len(boxes)))


def test_a_class_keeps_its_colour_and_a_hole_stays_clear():
    instances, black = found([[100, 100, 300, 300]], [4]), np.zeros((400, 400, 3), np.uint8)
    instances.pred_masks = torch.zeros(1, 400, 400, dtype=torch.bool)
    instances.pred_masks[0, 100:300, 100:300], instances.pred_masks[0, 180:220, 180:220] = (
        True,
        False,
    )
    picture = draw(black, instances, list("abcde"))
    assert picture[260, 260].tolist() == pytest.approx(0.45 * 255 * np.array(class_color(4)), abs=1)
    assert not picture[200, 200].any() and not black.any()


def test_an_object_keeps_its_colour_from_frame_to_frame():
    colors = ObjectColors()
    first = colors(found([[200, 200, 240, 240], [300, 300, 340, 340]], [0, 0]))
    assert colors(found([[302, 300, 342, 340], [201, 200, 241, 240]], [0, 0])) == first[::-1]


@pytest.mark.parametrize("pair", ["αβ", "жы", "金具", "한글", "سع", "אב", "कत", "กข", "ếệ"])
def test_letters_of_any_script_are_drawn(pair, caplog):
    one, other = (fonts.lettering(x, 24) for x in pair)
    if "No font here" in caplog.text:
        pytest.skip("the Noto fonts are not installed")
    # Missing letters would all be one sign.
    assert one.any() and not np.array_equal(one, other)


def test_the_threshold_is_where_validation_is_best(scenes, run):
    metric = COCOMetric(open_dataset(str(scenes), "val"))
    for record in metric.dataset.records:
        boxes, classes = (
            [x[key] for x in record["annotations"]] for key in ("bbox", "category_id")
        )
        scores = [0.3] * len(boxes) + [0.2]
        metric.process(
            [record], [{"instances": found([*boxes, [0, 0, 2, 2]], [*classes, 0], scores)}]
        )
    metric.evaluate()
    assert 0.2 < metric.threshold <= 0.3
    for name in ("model_best.pth", "model_final.pth"):
        model = priorseg.load(run / name)
        assert model.threshold == model.card.threshold


def write_video(file, scenes, times, size=(97, 71), rotation=0):
    with av.open(str(file), "w") as container:
        stream = container.add_stream(
            "mpeg4" if file.suffix == ".avi" else "libx264", Fraction(25, 2)
        )
        stream.width, stream.height = size
        stream.pix_fmt = "yuv420p" if file.suffix == ".avi" else "yuv444p"
        if rotation:
            stream.set_display_rotation(rotation)
        for number, ticks in enumerate(times):
            picture = Image.open(scenes / f"val/000{1 + number % 6}.png").resize(size)
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = ticks, Fraction(2, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def frames_of(file):
    with av.open(str(file)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        return [
            (x.time, x.to_ndarray(format="rgb24")) for x in container.decode(stream)
        ], stream.average_rate


def test_videos_keep_their_frames_and_times_and_a_bad_file_stops_nothing(
    run, scenes, tmp_path, capsys
):
    (clips := tmp_path / "clips").mkdir()
    write_video(clips / "even.avi", scenes, range(9))
    write_video(clips / "uneven.mp4", scenes, [0, 1, 5, 6])
    write_video(clips / "turned.mp4", scenes, range(2), (96, 48), rotation=90)
    (clips / "bad.mp4").write_text("not a video")
    (clips / "codec.mp4").write_bytes((clips / "uneven.mp4").read_bytes().replace(b"avc1", b"zzzz"))
    (clips / "phone.heic").write_text("unreadable")
    run_cli("predict", run, clips, "--by-object --out", tmp_path / "out", status=2)
    printed = capsys.readouterr().err
    assert all(x in printed for x in ("bad.mp4", "codec.mp4", "phone.heic"))
    even, rate = frames_of(tmp_path / "out/even.avi.mp4")
    assert (len(even), rate) == (9, 12.5)
    assert [x for x, _ in frames_of(tmp_path / "out/uneven.mp4")[0]] == pytest.approx(
        [0, 0.08, 0.4, 0.48]
    )
    assert frames_of(tmp_path / "out/turned.mp4")[0][0][1].shape == (384, 192, 3)
    results = json.loads((tmp_path / "out/predictions.json").read_text())
    results = [x for x in results if x["file_name"].endswith("even.avi")]
    assert {x["frame"] for x in results} == set(range(9))
    assert shapes.decode(results[0]["segmentation"]).shape == (71, 97)
    assert len(list((tmp_path / "out").iterdir())) == 4


def test_predictions_json_scores_as_the_model_does(run, scenes, tmp_path):
    files = sorted((scenes / "val").iterdir(), reverse=True)
    run_cli("predict", run, *files, "--precision float32 --out", tmp_path)
    run_cli("eval", tmp_path / "predictions.json", "--data", scenes, "--json", tmp_path / "ap.json")
    ap = json.loads((tmp_path / "ap.json").read_text())["segm"]["AP"]
    assert ap == pytest.approx(priorseg.load(run).card.scores["segm"]["AP"], abs=0.01)


def test_sodets_map_is_bright_on_objects(run, trained, scenes, tmp_path, capsys):
    run_cli("predict", run, scenes / "val/0001.png", "--show-map --out", tmp_path)
    heat = read_rgb(tmp_path / "0001.png")[::4, 384::4].mean(2)
    on_objects = read_rgb(scenes / "val/0001.png").max(2) > 150
    assert heat[on_objects].mean() > heat[~on_objects].mean() + 50
    run_cli(
        "predict", trained("fcos"), scenes / "val", "--show-map --out", tmp_path / "b", status=2
    )
    assert "Only a SODet" in capsys.readouterr().err


def test_the_demo_draws_what_predict_does(run, scenes, tmp_path):
    picture = scenes / "val/0001.png"
    run_cli("predict", run, picture, "--threshold 0.2 --out", tmp_path / "predicted")
    start = ROOT / "tools/demo.py", "--confidence-threshold 0.2 --config-file"
    python(
        *start, run / "config.yaml", "--input", scenes / "val/*.png", "--output all", cwd=tmp_path
    )
    weights = "--opts MODEL.WEIGHTS", run / "model_best.pth", "MODEL.DEVICE cpu"
    config = ROOT / "configs/condinst_tiny.py"
    demo(
        words(
            *start[1:],
            run / "config.yaml",
            "--input",
            picture,
            "--output",
            tmp_path / "one.png",
            *weights,
        )
    )
    expected = read_rgb(tmp_path / "predicted/0001.png")
    assert all(
        np.array_equal(read_rgb(tmp_path / x), expected) for x in ("all/0001.png", "one.png")
    )
    assert len(list(tmp_path.glob("all/*.png"))) == 6
    with pytest.raises(SystemExit, match="2"):  # Those weights are not this config's model.
        demo(
            words(
                "--config-file",
                config,
                "--input",
                picture,
                "--output",
                tmp_path / "x.png",
                *weights,
            )
        )


def test_the_demo_on_a_video_and_a_camera(run, scenes, tmp_path, monkeypatch):
    write_video(tmp_path / "in.avi", scenes, range(3), (96, 96))
    demo(
        words(
            "--config-file",
            run,
            "--video-input",
            tmp_path / "in.avi",
            "--output",
            tmp_path / "a.mp4",
        )
    )
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda _number: capture(str(tmp_path / "in.avi")))
    demo(words("--config-file", run, "--webcam --output", tmp_path))
    assert [len(frames_of(tmp_path / x)[0]) for x in ("a.mp4", "webcam.mp4")] == [3, 3]
