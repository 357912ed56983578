"""SODet's maps of the training images, computed once and kept as files."""

import hashlib
import os
from pathlib import Path

import torch
from detectron2.utils import comm
from PIL import Image

from priorseg.console import progress
from priorseg.data import Mapper
from priorseg.data.dataset import Record
from priorseg.files import replaced_atomically
from priorseg.priors import SODet


def with_cached_maps(
    records: list[Record], model: SODet, mapper: Mapper, folder: Path, settings: object
) -> list[Record]:
    """The records, each with the "prior_map_file" that a `Mapper` moves along with the image.

    A map's name depends on step 1's weights, on `settings` and on the image file's identity, so
    a stale one is never found. Maps are float32's, stored in 8 bits.

    Args:
        mapper: prepares an image as at test time.
        settings: all else that a map depends on, with a stable `repr`.
    """
    digest = hashlib.sha256(
        repr((settings, model.min_score, model.swap_channels, model.first_scale)).encode()
    )
    for weight in model.first.state_dict().values():
        digest.update(weight.cpu().contiguous().numpy().tobytes())

    def map_file(image: str) -> str:
        status = os.stat(image)
        identity = repr((os.path.abspath(image), status.st_size, status.st_mtime_ns)).encode()
        return str(folder / f"{hashlib.sha256(digest.digest() + identity).hexdigest()[:32]}.png")

    files = [map_file(record["file_name"]) for record in records]
    own = list(zip(records, files, strict=True))[comm.get_rank() :: comm.get_world_size()]
    missing = [(record, file) for record, file in own if not os.path.exists(file)]
    for record, file in progress(missing, description="Step 1's maps") if missing else ():
        [prior] = model.prior_maps([mapper(record)])
        pixels = (255 * prior).round().to("cpu", torch.uint8).numpy()
        with replaced_atomically(file) as scratch:
            Image.fromarray(pixels).save(scratch, format="PNG")
    comm.synchronize()
    return [record | {"prior_map_file": file} for record, file in zip(records, files, strict=True)]
