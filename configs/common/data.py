"""The loaders. `names` is a file of annotations, a folder, or a name in Detectron2's catalog."""

import torch
from detectron2.config import LazyCall as L
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.data import transforms as T
from omegaconf import OmegaConf

from priorseg.data import Mapper, load_records
from priorseg.evaluation import COCOMetric

dataloader = OmegaConf.create()

# Taken from the training data.
dataloader.classes = dict(names=None, ids=None)

dataloader.train = L(build_detection_train_loader)(
    dataset=L(load_records)(
        names="coco_2017_train", split="train", images=None, classes="${...classes}"
    ),
    mapper=L(Mapper)(
        is_train=True,
        augmentations=[
            L(T.ResizeShortestEdge)(
                short_edge_length=[667, 800], max_size=1333, sample_style="range"
            ),
            L(T.RandomFlip)(prob=0.5),
        ],
        shift=None,
        image_format="RGB",
        masks=None,
        classes="${...classes}",
    ),
    total_batch_size="${train.unfitted.batch}",
    # On a CPU, workers would only take cores from the model.
    num_workers=4 if torch.cuda.is_available() else 0,
)

dataloader.test = L(build_detection_test_loader)(
    dataset=L(load_records)(names="coco_2017_val", split="val", images=None),
    mapper=L(Mapper)(
        is_train=False,
        augmentations=[L(T.ResizeShortestEdge)(short_edge_length=800, max_size=1333)],
        image_format="${...train.mapper.image_format}",
    ),
    num_workers="${..train.num_workers}",
)

dataloader.evaluator = L(COCOMetric)(
    names="${..test.dataset.names}",
    split="${..test.dataset.split}",
    images="${..test.dataset.images}",
    classes="${..classes}",
    protocol="coco",
    max_detections=None,  # an image, for the model and the metric alike. None: fitted to the data
)
