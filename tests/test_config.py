import pytest
from detectron2.config import instantiate
from helpers import tiny_config

from priorseg.config import add_priors, apply_overrides, get_config, host, set_data, set_size
from priorseg.config.editing import set_classes
from priorseg.config.fitting import fit_to_data
from priorseg.errors import UserError
from priorseg.plain import to_plain


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.max_itr=5", "Did you mean train.max_iter"),
        ("trian.max_iter=5", "Did you mean train"),
        ("model.head.dept=5", "Did you mean model.head.depth"),
        ("model.head={dept:5}", "Did you mean model.head.depth"),
        ("model.num_classes=5", "Did you mean model.head.num_classes"),
        ("model.sgfem.depth=2", "--with"),
        ("dataloader.train.mapper.augmentations.7.prob=1", "has no"),
        ("optimizer.lr=fast", "cannot be 'fast'"),
        ("model.pixel_std=57", "cannot be 57"),
        ("optimizer.lr", "key=value"),
    ],
)
def test_a_wrong_override_is_an_error_with_a_hint(override, message):
    with pytest.raises(UserError, match=message):
        tiny_config(overrides=[override])


def test_an_argument_that_the_config_leaves_out_can_be_set():
    assert tiny_config(overrides=["optimizer.eps=1e-6"]).optimizer.eps == 1e-6


def test_the_hosts_keys_are_reached_under_sodet():
    cfg = tiny_config(
        ["sodet", "sgfem"], ["model.head.depth=1", "model.fusion=c", "model.second_head=false"]
    )
    assert (host(cfg).head.depth, cfg.model.fusion, host(cfg).second_head) == (1, "c", False)


@pytest.mark.parametrize(
    ("config", "priors", "message"),
    [
        ("fcos_r18", ["glrdn"], "works on masks"),
        ("fcos_r18", ["sodet"], "works on masks"),
        ("fcos_r18", ["gadda"], "Did you mean gada"),
        ("fcos_r18", ["gada", "random_shift"], "alternatives"),
        ("fcos_r19", [], "Did you mean fcos_r18"),
    ],
)
def test_what_makes_no_sense_is_refused(config, priors, message):
    with pytest.raises(UserError, match=message):
        add_priors(get_config(config), priors)


def test_the_priors_config_is_what_with_gives():
    cfg = get_config("condinst_r50")
    add_priors(cfg, ["sodet", "glrdn", "sgfem", "gada"])
    assert to_plain(cfg) == to_plain(get_config("condinst_r50_priors"))


def test_size():
    cfg = get_config("condinst_r18")
    set_size(cfg, 384)
    train, test = (x.mapper.augmentations[0] for x in (cfg.dataloader.train, cfg.dataloader.test))
    assert (train.short_edge_length, train.max_size) == ([320, 384], 640)
    assert (test.short_edge_length, test.max_size) == (384, 640)


@pytest.mark.parametrize(
    ("overrides", "max_iter"),
    [
        (["train.epochs=3"], 12),
        (["train.epochs=3", "train.accumulation=2"], 6),
        (["train.max_iter=7"], 7),
        (["train.max_iter=7", "train.epochs=0.5"], 2),
    ],
)
def test_classes_and_schedule_come_from_the_data(scenes, overrides, max_iter):
    cfg = get_config("condinst_tiny")
    set_data(cfg, str(scenes))
    apply_overrides(cfg, overrides)
    fit_to_data(cfg)
    assert (cfg.train.max_iter, cfg.lr_multiplier.max_iter) == (max_iter, max_iter)
    assert cfg.model.head.num_classes == 3


@pytest.mark.parametrize("override", ["train.closing_start=15", "train.ema_decay=9998"])
def test_a_share_past_1_is_refused(scenes, override):
    cfg = tiny_config(overrides=[override])
    set_data(cfg, str(scenes))
    with pytest.raises(UserError, match="from 0 to 1"):
        fit_to_data(cfg)


def test_the_one_name_that_a_config_cannot_hold_is_refused():
    with pytest.raises(UserError, match="Choose another"):
        set_classes(tiny_config(), ["cat", "???"])


def test_the_papers_schedule():
    cfg = get_config("fcos_r50_original")
    cfg.train.max_iter = 24_000
    rate = instantiate(cfg.lr_multiplier)
    steps = [0, 250, 500, 15_999, 16_000, 22_000, 24_000]
    assert [rate(x / 24_000) for x in steps] == pytest.approx(
        [0.001, 0.5005, 1, 1, 0.1, 0.01, 0.01]
    )
