"""The priors as `--with` adds them, each under the key where it goes.

A name that ends in a family, `_rcnn`, `_yolox` or `_fast`, is taken for that family's models.
"""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from priorseg.checkpoint import load_model
from priorseg.priors import GADA, GLRDN, SGFEM, RandomShift, SODet

# dataloader.train.mapper.shift
gada = L(GADA)(prob=0.5, jitter=8, strides=[8, 16, 32, 64, 128], size_limits=[64, 128, 256, 512])
# An object goes to the level whose anchors are nearest its size.
gada_rcnn = L(GADA)(prob=0.5, jitter=8, strides=[4, 8, 16, 32, 64], size_limits=[25, 49, 99, 197])
gada_yolox = L(GADA)(prob=0.5, jitter=8, strides=[32], size_limits=[])
# Any level may take an object, and a jitter of 8 would span the whole of a cell of 8 or 16 px.
gada_fast = L(GADA)(prob=0.5, jitter=1, strides=[32], size_limits=[])
random_shift = L(RandomShift)(prob=0.5, limit=8)
random_crop = L(T.RandomApply)(
    tfm_or_aug=L(T.RandomCrop)(crop_type="relative_range", crop_size=[0.8, 0.8]), prob=0.5
)

# model.sgfem
sgfem = L(SGFEM)(
    in_channels="${..head.channels}",
    num_classes="${..head.num_classes}",
    outputs=dict(classifier="${..num_classes}", centerness=1, box=0),
    depth=1,
    norm_groups="${..head.norm_groups}",
    aux_weight=1.0,
)
sgfem_fast = L(SGFEM)(
    in_channels="${..head.channels}",
    num_classes="${..head.num_classes}",
    outputs=dict(classifier="${..num_classes}", centerness=1, box=0),
    depth=1,
    kernel_size=1,
    norm_groups=8,
    aux_weight=1.0,
)
sgfem_yolox = L(SGFEM)(
    in_channels="${..head.channels}",
    num_classes="${..head.num_classes}",
    outputs=dict(classifier="${..num_classes}", objectness=0, box=0),
    depth=2,
    kernel_size=1,
    norm_groups=32,
    aux_weight=1.0,
)

# model.glrdn
glrdn = L(GLRDN)(kind="l2", weight=10.0, start_fraction=2 / 36, max_iter="${train.max_iter}")
# On a 28x28 crop the boundary is a far larger share of the pixels.
glrdn_rcnn = L(GLRDN)(kind="l2", weight=1.0, start_fraction=2 / 36, max_iter="${train.max_iter}")
glrdn_fast = glrdn_rcnn

# model, with the host as its `second`
_sodet = dict(
    first=L(load_model)(path=None),  # None: priorseg's trainer trains step 1 first
    second=None,
    fusion="b",
    binary=False,
    swap_channels=False,
)
sodet = L(SODet)(min_score=0.4, **_sodet)
sodet_fast = L(SODet)(min_score=0.1, **_sodet)
