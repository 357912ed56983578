"""Every row of the published tables, from the command that its README gives."""

import re
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from detectron2.structures import BoxMode
from helpers import ROOT, build, run_cli
from omegaconf import OmegaConf

import priorseg.config
from priorseg import engine
from priorseg.checkpoint.starts import MSRA, RAW_BGR, TORCHVISION
from priorseg.config import get_config, host
from priorseg.config.editing import get_conventions
from priorseg.plain import to_plain

PROJECTS = ROOT / "projects"
READMES = "\n".join(x.read_text() for x in sorted(PROJECTS.glob("*/README.md")))
COMMANDS = re.findall(r"^priorseg (train .*--out runs/(\S+).*)$", READMES, re.M)
RUNS = {run: command for command, run in COMMANDS}
# A table's last column names each row's run.
TABLES = {
    section.partition(":")[0]: re.findall(r"^\|.*\| `(\S+)` \|$", section, re.M)
    for section in re.split(r"^##+ ", READMES, flags=re.M)
    if section.startswith(("Table ", "Figures "))
}
ROW_COUNTS = {
    **{f"Table 3.{i}": count for i, count in enumerate([12, 8, 12, 5, 8, 5, 4], 1)},
    **{f"Table 4.{i}": count for i, count in enumerate([2, 4, 5, 5], 1)},
    **{f"Table 5.{i}": count for i, count in enumerate([13, 4, 4], 1)},
    "Table 1": 3,
    "Figures 10 and 11": 2,
}

loaded = cache(get_config)


@cache
def config_of(run):
    """What the run's command hands to the trainer. Copy it before changing it."""
    given = []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        patch.setattr(priorseg.config, "get_config", lambda file: deepcopy(loaded(file)))
        patch.setattr(engine, "train", lambda cfg, resume: given.append(cfg))
        run_cli(RUNS[run])
    return given[0]


def settings(cfg):
    plain = to_plain(cfg)
    del plain["train"]["output_dir"]
    return plain


def rates(cfg, epochs):
    schedule = instantiate(cfg.lr_multiplier)
    return [cfg.optimizer.lr * schedule(epoch / cfg.train.epochs) for epoch in epochs]


def test_every_row_has_one_command():
    assert {title: len(runs) for title, runs in TABLES.items()} == ROW_COUNTS
    assert {run for runs in TABLES.values() for run in runs} == set(RUNS)
    assert all(RUNS[run] == command for command, run in COMMANDS)


def test_every_config_is_used():
    named = {ROOT / command.split()[1] for command in RUNS.values()}
    assert named == set(PROJECTS.glob("*/configs/*.py"))
    sources = "".join(file.read_text() for file in named)
    assert all(f"common.{x.stem} import" in sources for x in PROJECTS.glob("common/*.py"))


def test_no_two_runs_are_the_same():
    assert len({str(settings(config_of(run))) for run in RUNS}) == len(RUNS)


@pytest.mark.parametrize("run", RUNS)
def test_a_row_builds(run):
    cfg = deepcopy(config_of(run))
    with torch.device("meta"):
        cfg.optimizer.params.model = build(cfg)
    optimizer = instantiate(cfg.optimizer)
    assert type(optimizer) is torch.optim.SGD
    assert {(x["lr"], x["momentum"]) for x in optimizer.param_groups} == {(cfg.optimizer.lr, 0.9)}
    schedule = instantiate(cfg.lr_multiplier)
    assert schedule(0) < 0.01 < schedule(0.5)

    # Mosaic would read the training data.
    if "records" in cfg.dataloader.train.mapper:
        cfg.dataloader.train.mapper.records = []
    mapper = instantiate(cfg.dataloader.train.mapper)
    mapper.mixing = []
    triangle = {
        "category_id": 0,
        "bbox": [10, 8, 50, 40],
        "bbox_mode": BoxMode.XYXY_ABS,
        "segmentation": [[10, 8, 50, 8, 50, 40]],
    }
    mapped = mapper.map_image(np.zeros((48, 64, 3), np.uint8), {"annotations": [triangle]})
    model = host(cfg)
    assert mapped["instances"].has("gt_masks") == ("roi_heads" in model)
    assert mapped["instances"].has("gt_mask_targets") == ("mask_branch" in model)

    # None of the defaults that are meant for a user's small data set.
    weights = cfg.train.init_checkpoint
    assert get_conventions(cfg) == (
        MSRA if "MSRA" in weights else TORCHVISION if weights else RAW_BGR
    )
    assert not weights or f"{model.backbone.bottom_up.depth}." in weights
    assert OmegaConf.select(model, "head.box_bias", default=0) == 0
    assert cfg.train.precision == "float32"


@pytest.mark.parametrize(
    "run, batch, epochs, drops, short_side, test_side",
    [
        ("fcos_r18_sgfem_gada", 16, 24, [16, 22], [800, 800], 800),
        ("coco_mask_rcnn_sodet", 16, 12, [8, 11], [800, 800], 800),
        ("cityscapes_condinst_sodet", 8, 64, [56], None, 1024),
        ("coco_l2", 8, 36, [28, 34], [640, 800], 800),
        ("cityscapes_l2", 2, 64, [56], [800, 1024], 1024),
        ("report_cascade_mask_rcnn", 1, 8, [], [800, 1024], 1024),
    ],
)
def test_step_recipes(run, batch, epochs, drops, short_side, test_side):
    cfg = config_of(run)
    train, test = cfg.dataloader.train, cfg.dataloader.test
    assert (train.total_batch_size, cfg.train.epochs) == (batch, epochs)
    assert (cfg.optimizer.weight_decay, cfg.train.clip_norm) == (1e-4, 35)
    assert train.mapper.augmentations[0].get("short_edge_length") == short_side
    assert test.mapper.augmentations[0].short_edge_length == test_side
    middles = np.arange(epochs) + 0.5
    assert rates(cfg, middles) == pytest.approx(0.01 * 0.1 ** np.searchsorted(drops, middles))


def test_yolox_recipe():
    cfg = config_of("yolox_s_sgfem_gada")
    assert rates(cfg, [2.5, 5, 145, 285, 300]) == pytest.approx([0.0025, 0.01, 0.00525, 5e-4, 5e-4])
    assert (cfg.optimizer.weight_decay, cfg.optimizer.nesterov) == (5e-4, True)
    assert cfg.model.criterion.l1_start * cfg.train.epochs == pytest.approx(285)
    assert cfg.dataloader.train.total_batch_size == 64
    assert cfg.dataloader.train.mapper.shift.strides == [32]


def test_the_tables_labels_match_their_commands():
    def rows(title):
        for run in TABLES[title]:
            section = READMES.partition(f"### {title}:")[2]
            line = next(x for x in section.splitlines() if x.endswith(f"| `{run}` |"))
            yield [cell.strip() for cell in line.split("|")[1:]], config_of(run)

    for cells, cfg in rows("Table 3.4"):
        assert OmegaConf.select(cfg, "dataloader.train.mapper.shift.prob", default=0) == float(
            cells[0]
        )
    for cells, cfg in rows("Table 3.5"):
        fused = [cfg.model.sgfem.outputs[x] > 0 for x in ("classifier", "box", "centerness")]
        assert fused == [cell == "yes" for cell in cells[:3]]
    for cells, cfg in rows("Table 3.6"):
        assert cfg.model.sgfem.aux_weight == float(cells[0])
    for cells, cfg in rows("Table 1"):
        assert cfg.optimizer.lr == float(cells[1])

    # A published GLRDN weight is multiplied by twice the batch.
    kinds = {"GLR": "glr", "GLRDN-L1": "l1", "GLRDN-L2": "l2"}
    for title in ("Table 5.1", "Table 5.2", "Table 5.3"):
        (_, baseline), *others = rows(title)
        assert baseline.model.glrdn is None
        for cells, cfg in others:
            term, batch = cfg.model.glrdn, cfg.dataloader.train.total_batch_size
            best = 0.1 if term.kind == "l1" else 10
            published = float(cells[1]) if title == "Table 5.1" else best
            assert (term.kind, term.weight) == (
                kinds[cells[0]],
                pytest.approx(2 * batch * published),
            )
            assert term.start_fraction * cfg.train.epochs == pytest.approx(2)


def test_the_data_is_under_detectron2s_root(monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", "/data")
    for run, train, test in [
        ("fcos_r50", "coco_2017_train", "coco_2017_val"),
        ("minitrain_l2_10", "/data/coco/annotations/instances_minitrain2017.json", "coco_2017_val"),
        ("cityscapes_fcos", "/data/cityscapes", "/data/cityscapes"),
        ("report_cigarettes_r101", "/data/cig_butts", "/data/cig_butts"),
    ]:
        loaders = config_of(run).dataloader
        assert (loaders.train.dataset.names, loaders.evaluator.names) == (train, test)
