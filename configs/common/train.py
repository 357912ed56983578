"""The trainer's settings, under Detectron2's keys."""

from priorseg.runtime import default_device

train = dict(
    output_dir="./output",
    init_checkpoint="",
    device=default_device(),
    seed=0,
    epochs=None,  # None: fitted to the size of the data
    hold_out=0.2,  # the share of the images that validates, where the data has no such split
    validation_loss=False,
    patience=None,  # stop after this many validations without a better score
    precision="auto",
    compile=False,  # torch.compile: one graph for each of a few padded sizes
    accumulation=1,
    clip_norm=35.0,
    ema_decay=None,  # if set, a moving average of the weights is what is scored and saved
    closing_start=1.0,  # the share of the run after which Mosaic and MixUp stop
    cache_maps=True,  # SODet's; False computes them at every step
    log_period=20,
    ddp=dict(broadcast_buffers=False, find_unused_parameters=False, fp16_compression=False),
    # priorseg's trainer works these four and the batch out, unless you set them...
    max_iter="${.unfitted.max_iter}",
    eval_period="${.unfitted.period}",
    checkpointer=dict(period="${..unfitted.period}", max_to_keep=2),
    amp=dict(enabled="${..unfitted.amp}"),
    # ...and Detectron2's own script takes these values.
    unfitted=dict(batch=2, max_iter=90000, period=5000, amp=False),
)
