"""Frames a second on a video, decoding and full-size masks included.

python benchmarks/video.py VIDEO MODEL...
"""

import argparse
import time
from pathlib import Path

import priorseg
from priorseg.inference.video import opened_video

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    print("| Model | Frames a second | Masks a frame |\n|---|---|---|")
    for name in args.models:
        model = priorseg.load(name)
        with opened_video(args.video) as video:
            model(next(video.frames).rgb)
            start = time.perf_counter()
            masks = [len(model(frame.rgb).pred_masks) for frame in video.frames]
            rate = len(masks) / (time.perf_counter() - start)
        print(f"| {name} | {rate:.1f} | {sum(masks) / len(masks):.1f} |", flush=True)
