"""Reading data sets, and turning their records into a model's inputs."""

from priorseg.data.dataset import Dataset
from priorseg.data.images import read_rgb
from priorseg.data.mapper import Mapper
from priorseg.data.memory import ImageMemory
from priorseg.data.mixing import HSVJitter, MixUp, Mosaic
from priorseg.data.sources import has_split, load_records, open_dataset
from priorseg.data.windows import RandomWindow

__all__ = [
    "Dataset",
    "HSVJitter",
    "ImageMemory",
    "Mapper",
    "MixUp",
    "Mosaic",
    "RandomWindow",
    "has_split",
    "load_records",
    "open_dataset",
    "read_rgb",
]
