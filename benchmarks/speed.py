"""Times every feature beside its peer and its target: `python benchmarks/speed.py`.

AdelaiDet and YOLOX take part if their checkouts are on PYTHONPATH.
"""

import argparse
import tempfile
from pathlib import Path

OF_MODELS = ["condinst", "exports", "rcnn", "detectors", "priors", "compiled"]
OF_PIPELINE = ["loading", "scoring", "commands"]

if __name__ == "__main__":
    # Not at the top, where every measured process would import them too.
    from models import Models
    from pipeline import Pipeline
    from table import HEADER

    from priorseg.runtime import Runtime, default_device

    parts = [*OF_MODELS, *OF_PIPELINE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=default_device())
    parser.add_argument(
        "--only", nargs="+", choices=parts, default=[x for x in parts if x != "compiled"]
    )
    parser.add_argument(
        "--seconds", type=float, default=3, help="the least that a model is timed for"
    )
    parser.add_argument("--scored-images", type=int, default=5000)
    args = parser.parse_args()
    print(f"On {Runtime(args.device)}.\n\n{HEADER}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        models = Models(args.device, args.seconds, Path(folder))
        pipeline = Pipeline(args.device, Path(folder), args.scored_images)
        for part in args.only:
            for row in getattr(models if part in OF_MODELS else pipeline, part)():
                print(row, flush=True)
