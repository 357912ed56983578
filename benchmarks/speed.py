"""Times CondInst R50 beside Detectron2's Mask R-CNN R50: `python benchmarks/speed.py`.

Both have 80 classes and random weights, biased to give 100 detections. Each measurement runs in a
process of its own, with that library's default settings, and the contestants take turns.
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.config import get_cfg, instantiate
from detectron2.engine import SimpleTrainer
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.structures import BitMasks, Boxes, Instances, PolygonMasks
from detectron2.utils.events import EventStorage
from tabulate import tabulate

Batch = list[dict[str, Any]]
Step = Callable[[], Any]
Contestant = Callable[[Batch, str], Step]

# Each is (input size, output size); training has no output.
WORK = {
    "predict 800x1067": ((800, 1067), (480, 640)),
    "predict 1024x2048": ((1024, 2048), (1024, 2048)),
    "train 2 x 800x1067": ((800, 1067), None),
}


def make_batch(size: tuple[int, int], output: tuple[int, int] | None) -> Batch:
    """One image to predict on, or two to train on with 15 elliptical objects between them."""
    random = np.random.default_rng(0)

    def image() -> torch.Tensor:
        return torch.from_numpy(random.integers(0, 256, (3, *size), dtype=np.uint8))

    def objects(count: int) -> Instances:
        radii = np.exp(random.uniform(np.log(15), np.log(250), (count, 2)))
        centers = random.uniform(radii, np.array(size[::-1]) - radii)
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return Instances(
            size,
            gt_boxes=Boxes(torch.tensor(np.hstack([centers - radii, centers + radii]))),
            gt_classes=torch.from_numpy(random.integers(0, 80, count)),
            gt_masks=PolygonMasks(
                [[(c + r * circle).ravel()] for c, r in zip(centers, radii, strict=True)]
            ),
        )

    if output is not None:
        return [{"image": image(), "height": output[0], "width": output[1]}]
    return [{"image": image(), "instances": objects(count)} for count in (7, 8)]


def condinst(batch: Batch, device: str, precision: str = "auto") -> Step:
    from priorseg.config import get_config
    from priorseg.config.fitting import model_card
    from priorseg.engine.trainer import Trainer
    from priorseg.inference import TorchPredictor
    from priorseg.ops.masks import mask_targets
    from priorseg.runtime import Runtime

    cfg, runtime = get_config("condinst_r50"), Runtime(device, precision)
    # The peers' own default, so that the backbones do the same work.
    cfg.model.backbone.bottom_up.stride_in_1x1 = True
    model = tamed(instantiate(cfg.model), cfg.model.pixel_std[0])
    if "instances" not in batch[0]:
        model.head.classifier.bias.data.fill_(-2.0)
        return partial(TorchPredictor(model, model_card(cfg), runtime).run, batch[0])
    for instances in (x["instances"] for x in batch):
        masks = BitMasks.from_polygon_masks(instances.gt_masks, *instances.image_size)
        instances.gt_mask_targets, instances.gt_centers = mask_targets(masks.tensor)
    cfg.optimizer.params.model, cfg.optimizer.lr = model.to(device), 1e-6
    optimizer, batches = instantiate(cfg.optimizer), itertools.repeat(batch)
    return Trainer(
        model=model,
        data_loader=batches,
        optimizer=optimizer,
        runtime=runtime,
        clip_norm=cfg.train.clip_norm,
    ).run_step


def mask_rcnn(batch: Batch, device: str) -> Step:
    cfg = get_cfg()
    cfg.merge_from_file(
        model_zoo.get_config_file("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml")
    )
    cfg.MODEL.DEVICE = device
    model = build_model(cfg)
    model.roi_heads.box_predictor.cls_score.bias.data[0] = 3.0
    return stock_step(cfg, model, batch)


def stock_step(cfg: Any, model: torch.nn.Module, batch: Batch) -> Step:
    """How Detectron2 itself runs a model built from a yacs config."""
    tamed(model, cfg.MODEL.PIXEL_STD[0])
    if "instances" in batch[0]:
        cfg.SOLVER.BASE_LR = 1e-6
        return SimpleTrainer(model, itertools.repeat(batch), build_optimizer(cfg, model)).run_step
    model.eval()
    return torch.no_grad()(lambda: model(batch)[0]["instances"])


def tamed(model: Any, pixel_std: float) -> Any:
    """Keep a random ResNet's activations near 1: without trained norms they explode."""
    for name, scale in model.backbone.bottom_up.named_buffers():
        if name.endswith("conv3.norm.weight"):
            scale.fill_(0.2)
    model.backbone.bottom_up.stem.conv1.norm.weight.fill_(pixel_std / 58)
    return model


def measure(
    contestant: Contestant, work: str, device: str, repeats: int
) -> tuple[list[float], float]:
    """Seconds a step, and the peak memory in GB."""
    torch.manual_seed(0)
    step, seconds = contestant(make_batch(*WORK[work]), device), []
    with EventStorage():
        for _ in range(1 + repeats):
            start = time.perf_counter()
            result = step()
            if device != "cpu":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
            assert result is None or len(result) >= 95, f"only {len(result)} detections"
            del result
    if device != "cpu":
        return seconds[1:], torch.cuda.max_memory_allocated() / 1e9
    return seconds[1:], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(peers: dict[str, Contestant]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--work", default="", help="only the rows whose name holds this text")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    from priorseg.runtime import Runtime

    default = Runtime(args.device).precision
    contestants: dict[str, Contestant] = {f"priorseg, {default}": condinst}
    if default != "float32":
        contestants["priorseg, float32"] = partial(condinst, precision="float32")
    contestants |= peers
    rows = []
    for work in (name for name in WORK if args.work in name):
        seconds, memory = {name: [] for name in contestants}, {}
        for _, name in itertools.product(range(args.rounds), contestants):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                job = process.submit(measure, contestants[name], work, args.device, args.repeats)
                times, memory[name] = job.result()
                seconds[name] += times
        medians = {name: statistics.median(times) for name, times in seconds.items()}
        ours = next(iter(medians.values()))
        rows += [[work, name, x, x / ours, memory[name]] for name, x in medians.items()]
    print(tabulate(rows, ["Work", "Model", "Seconds", "Times ours", "Peak GB"], "github", ".2f"))


if __name__ == "__main__":
    main({"Detectron2 Mask R-CNN": mask_rcnn})
