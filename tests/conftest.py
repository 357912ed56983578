import os
from functools import cache
from pathlib import Path

import pytest
from detectron2.utils.env import seed_all_rng
from helpers import family_config, run_cli

from priorseg.config import set_data
from priorseg.data.scenes import write_scenes
from priorseg.engine import train


@pytest.fixture(autouse=True)
def _seeded():
    seed_all_rng(0)


@pytest.fixture(scope="session")
def shared():
    """Real data and AdelaiDet's reference numbers, which are not part of the project."""
    folder = Path(os.environ.get("PRIORSEG_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("PRIORSEG_TEST_DATA does not name the folder of reference data")
    return folder.absolute()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=32, val=6)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, scenes):
    """A short run with all four priors: long enough to find objects."""
    folder = tmp_path_factory.mktemp("runs") / "all"
    run_cli(
        "train condinst_tiny --with gada,sgfem,glrdn,sodet --epochs 20 --device cpu --data",
        scenes,
        "--out",
        folder,
    )
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory, scenes, run):
    """Gives a family's run, which is long enough to find objects."""

    @cache
    def run_of(name):
        if name == "condinst":
            return run
        cfg, folder = family_config(name), tmp_path_factory.mktemp(name)
        set_data(cfg, str(scenes))
        cfg.train.update(
            output_dir=str(folder),
            max_iter=90 if name in ("yolox_s", "condinst_fast") else 40,
            eval_period=0,
        )
        train(cfg)
        return folder

    return run_of
