"""One-pass SODet beside two-pass, on videos made by panning over annotated images.

    python benchmarks/panning.py RUN DATA

Each image is a shot, in which a window of 70% of its sides crosses it from a corner to the opposite
one. Every frame is scored, so objects that enter or leave count.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np

import priorseg
from priorseg.data import Dataset, open_dataset, read_rgb, shapes
from priorseg.data.dataset import Record, new_record
from priorseg.evaluation import COCOMetric
from priorseg.inference.following import Follower

SHARE = 0.7


def shot(record: Record, frames: int, number: int) -> Iterator[tuple[Record, tuple[slice, ...]]]:
    size = np.array([record["height"], record["width"]])
    sides = (size * SHARE).astype(int)
    start = (size - sides) * [number % 2, number // 2 % 2]
    masks = [shapes.decode(shapes.to_rle(x["segmentation"], *size)) for x in record["annotations"]]
    for frame, corner in enumerate(np.linspace(start, size - sides - start, frames).astype(int)):
        window = tuple(slice(x, x + side) for x, side in zip(corner, sides, strict=True))
        cut = new_record(record["file_name"], f"{number}/{frame}", tuple(sides.tolist()))
        for annotation, mask in zip(record["annotations"], masks, strict=True):
            if mask[window].any():
                rle = shapes.encode(mask[window])
                shape = {"segmentation": rle, "bbox": shapes.extent(rle), "area": None}
                cut["annotations"].append(annotation | shape)
        yield cut, window


def main(args: argparse.Namespace) -> None:
    model, source = priorseg.load(args.model), open_dataset(args.data, "val")
    shots = [list(shot(x, args.frames, n)) for n, x in enumerate(source.records[: args.images])]
    records = [record for frames in shots for record, _ in frames]
    video = Dataset("the pans", source.classes, source.category_ids, records)
    ways = {"two passes": lambda rgb: (model.detect(rgb),)}
    ways |= {f"step 1 every {x}": Follower(model, x) for x in args.every}
    metrics = {name: COCOMetric(video, classes={"names": model.classes}) for name in ways}
    seconds = dict.fromkeys(ways, 0.0)
    for frames in shots:
        rgb = read_rgb(frames[0][0]["file_name"])
        for record, window in frames:
            pixels = np.ascontiguousarray(rgb[window])
            for name, detect in ways.items():
                start = time.perf_counter()
                found = detect(pixels)[0]
                seconds[name] += time.perf_counter() - start
                metrics[name].process([record], [{"instances": found}])
    print(f"{len(records)} frames\n| | ms a frame | Speed | Box AP | Mask AP |\n{'|---' * 5}|")
    for name, metric in metrics.items():
        box, mask = (x["AP"] for x in metric.evaluate().values())
        each, ratio = 1000 * seconds[name] / len(records), seconds["two passes"] / seconds[name]
        print(f"| {name} | {each:.0f} | {ratio:.2f}x | {box:.1f} | {mask:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--frames", type=int, default=30, help="in a shot")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--every", type=int, nargs="+", default=[15])
    main(parser.parse_args())
