"""Our launcher, and Detectron2's own, each in a fresh process."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import detectron2
import pytest
from detectron2.config import LazyConfig
from helpers import ROOT, python, run_cli, small_config

import priorseg

OURS = ROOT / "tools/lazyconfig_train_net.py"
# conda's package and a source checkout both have it beside the detectron2 folder.
UPSTREAM = Path(detectron2.__file__).parents[1] / "tools/lazyconfig_train_net.py"
needs_upstream = pytest.mark.skipif(
    not UPSTREAM.exists(), reason="Detectron2 came without its tools"
)


def data_overrides(scenes):
    return f"dataloader.train.dataset.names={scenes} dataloader.test.dataset.names={scenes}"


@needs_upstream
def test_upstream_trains_a_shipped_config(scenes, tmp_path):
    config = ROOT / "configs/condinst_tiny.py"
    python(
        UPSTREAM,
        "--config-file",
        config,
        data_overrides(scenes),
        "model.head.num_classes=3 train.max_iter=60",
        cwd=tmp_path,
    )
    theirs = json.loads((tmp_path / "output/metrics.json").read_text().splitlines()[-1])["segm/AP"]
    run_cli(
        "convert",
        tmp_path / "output/model_final.pth",
        "--config condinst_tiny --classes disc,triangle,star --out",
        tmp_path / "m.pth",
    )
    assert theirs > 5
    assert priorseg.load(tmp_path / "m.pth", precision="float32").evaluate(scenes)["segm"][
        "AP"
    ] == pytest.approx(theirs, abs=0.1)


@needs_upstream
def test_upstream_trains_and_evaluates_a_runs_config(run, scenes, tmp_path):
    start = UPSTREAM, "--config-file", run / "config.yaml"
    python(*start, "train.max_iter=3 train.output_dir=trained", cwd=tmp_path)
    assert "loss_glrdn" in (tmp_path / "trained/metrics.json").read_text()
    output = python(
        *start,
        f"--eval-only train.init_checkpoint={run}/model_best.pth train.output_dir=scored",
        cwd=tmp_path,
    )
    mask_ap = float(re.findall(r"copypaste: ([\d.]+),", output)[1])
    assert mask_ap == pytest.approx(priorseg.load(run).card.scores["segm"]["AP"], abs=0.01)


@needs_upstream
@pytest.mark.parametrize(
    ("name", "prior"), [("cascade_mask_rcnn_r50", "glrdn"), ("yolox_s", "sgfem")]
)
def test_upstream_trains_the_other_families(name, prior, scenes, tmp_path):
    LazyConfig.save(small_config(name, ["gada", prior]), str(tmp_path / "small.yaml"))
    python(
        UPSTREAM, "--config-file small.yaml train.max_iter=3", data_overrides(scenes), cwd=tmp_path
    )
    metrics = (tmp_path / "output/metrics.json").read_text()
    assert f"loss_{prior}" in metrics
    assert "bbox/AP" in metrics


def test_our_tool_runs_each_step_of_a_users_config(scenes, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from priorseg.config import add_priors\n"
        "from priorseg.model_zoo import get_config\n"
        "_base = get_config('condinst_tiny')\n"
        "add_priors(_base, ['glrdn', 'sodet'])\n"
        "model, dataloader, train = _base.model, _base.dataloader, _base.train\n"
        "optimizer, lr_multiplier = _base.optimizer, _base.lr_multiplier\n"
        "train.max_iter = 3\n"
    )
    data = data_overrides(scenes)
    python(
        OURS,
        "--config-file",
        ROOT / "configs/condinst_tiny.py",
        data,
        "train.epochs=1 train.output_dir=one",
        cwd=tmp_path,
    )
    python(
        OURS,
        "--config-file mine.py",
        data,
        "model.first.path=one train.output_dir=two",
        cwd=tmp_path,
    )
    card = priorseg.load(tmp_path / "two").card
    assert card.architecture["second"]["glrdn"]["max_iter"] == 3
    assert not (tmp_path / "two/step1").exists()


def test_our_tool_evaluates_a_runs_config(run, tmp_path):
    before = (run / "config.yaml").read_bytes()
    output = python(
        OURS,
        "--config-file",
        run / "config.yaml",
        f"--eval-only train.init_checkpoint={run}",
        cwd=tmp_path,
    )
    assert re.search(rf"segm +{priorseg.load(run).card.scores['segm']['AP']:.2f}", output)
    assert (run / "config.yaml").read_bytes() == before


def test_the_wheel_carries_the_configs(tmp_path):
    shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "runs", "output", "datasets"),
    )
    python("-m build --wheel --no-isolation --outdir . source", cwd=tmp_path)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "check.py").write_text(
        "from priorseg.model_zoo import get_config, shipped_configs\n"
        "print(shipped_configs()['fcos_r18'], get_config('condinst_r50_priors').model.fusion)"
    )
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    assert python("check.py", cwd=tmp_path, PYTHONPATH=path).split() == [
        str(tmp_path / "site/priorseg/configs/fcos_r18.py"),
        "b",
    ]
