import os
from pathlib import Path

import pytest
from detectron2.utils.env import seed_all_rng
from helpers import run_cli

from priorseg.data.scenes import write_scenes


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
