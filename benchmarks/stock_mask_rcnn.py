"""Detectron2's Mask R-CNN R50 from ImageNet weights, trained for a fixed time and then scored.

    python benchmarks/stock_mask_rcnn.py DATA --minutes 20

Its size, regions and schedule are cut down to suit so short a run. The clock is the process's CPU
time over `--cores`, so a busy machine takes nothing from it. It does not flip, since it cannot swap
left and right classes.
"""

import argparse
import json
import math
import time

import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper, build_detection_test_loader, build_detection_train_loader
from detectron2.engine import SimpleTrainer
from detectron2.evaluation import inference_on_dataset
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage

from priorseg.data import open_dataset
from priorseg.evaluation import COCOMetric, format_scores
from priorseg.modeling.backbones.imagenet import register_timm_paths

RATE, WARM_UP = 0.01, 0.1


def config(classes: int, size: int) -> object:
    cfg = get_cfg()
    zoo = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"
    cfg.merge_from_file(model_zoo.get_config_file(zoo))
    cfg.MODEL.DEVICE, cfg.DATALOADER.NUM_WORKERS, cfg.SOLVER.IMS_PER_BATCH = "cpu", 0, 2
    cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
    cfg.MODEL.RESNETS.STRIDE_IN_1X1, cfg.INPUT.FORMAT, cfg.INPUT.RANDOM_FLIP = False, "RGB", "none"
    cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = classes, 64
    cfg.MODEL.ANCHOR_GENERATOR.SIZES = [[16], [32], [64], [128], [256]]
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (size,), size
    cfg.SOLVER.CLIP_GRADIENTS.ENABLED = True
    return cfg


def with_lists(records: list[dict]) -> list[dict]:
    """Detectron2 takes polygons only as lists."""
    return json.loads(json.dumps(records, default=list))


def main(args: argparse.Namespace) -> None:
    register_timm_paths()
    seed_all_rng(args.seed)
    train, val = (open_dataset(args.data, split) for split in ("train", "val"))
    cfg = config(len(train.classes), args.size)
    model = build_model(cfg)
    DetectionCheckpointer(model).load("timm://resnet50.tv_in1k")
    loader = build_detection_train_loader(cfg, dataset=with_lists(train.records))
    trainer = SimpleTrainer(model, loader, build_optimizer(cfg, model))
    start, budget = time.process_time(), 60 * args.minutes * args.cores
    with EventStorage() as storage:
        while (done := (time.process_time() - start) / budget) < 1:
            for group in trainer.optimizer.param_groups:
                group["lr"] = RATE * min(done / WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
            trainer.run_step()
            storage.step()
    images = build_detection_test_loader(with_lists(val.records), mapper=DatasetMapper(cfg, False))
    with torch.no_grad():
        metric = COCOMetric(val, classes={"names": train.classes})
        print(f"{storage.iter} steps\n{format_scores(inference_on_dataset(model, images, metric))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
