dataloader:
  classes:
    ids: [1, 2, 3]
    names: [disc, triangle, star]
  evaluator:
    _target_: priorseg.evaluation.COCOMetric
    classes: ${..classes}
    hold_out: {seed: 0, share: 0.2}
    images: ${..test.dataset.images}
    max_detections: 100
    names: ${..test.dataset.names}
    protocol: coco
    split: ${..test.dataset.split}
  test:
    _target_: detectron2.data.build_detection_test_loader
    dataset:
      _target_: priorseg.data.load_records
      hold_out: {seed: 0, share: 0.2}
      images: null
      names: DATA
      split: val
    mapper:
      _target_: priorseg.data.Mapper
      augmentations:
      - {_target_: detectron2.data.transforms.ResizeShortestEdge, max_size: 160, short_edge_length: 96}
      image_format: ${...train.mapper.image_format}
      is_train: false
    num_workers: ${..train.num_workers}
  train:
    _target_: detectron2.data.build_detection_train_loader
    aspect_ratio_grouping: false
    dataset:
      _target_: priorseg.data.load_records
      classes: ${...classes}
      hold_out: {seed: 0, share: 0.2}
      images: null
      names: DATA
      split: train
    mapper:
      _target_: priorseg.data.Mapper
      augmentations:
      - _target_: priorseg.data.RandomWindow
        most: ${dataloader.test.mapper.augmentations.0.max_size}
        on_object: 0.7
        short: ${dataloader.test.mapper.augmentations.0.short_edge_length}
        side: 96
        stretch: 1.3
        zoom: [0.7, 1.3]
      - {_target_: detectron2.data.transforms.RandomFlip, prob: 0.5}
      - {_target_: priorseg.data.HSVJitter, hue: 5, saturation: 30, value: 30}
      classes: ${...classes}
      image_format: RGB
      is_train: true
      masks: full
      memory: {_target_: priorseg.data.ImageMemory, megabytes: 1000, most: '${dataloader.test.mapper.augmentations.0.max_size}', short: '${dataloader.test.mapper.augmentations.0.short_edge_length}', zoom: '${..augmentations.0.zoom.1}'}
      shift: null
    num_workers: 0
    total_batch_size: 4
lr_multiplier:
  _target_: priorseg.engine.WarmUp
  iters: 500
  max_iter: ${train.max_iter}
  scheduler: {_target_: fvcore.common.param_scheduler.CosineParamScheduler, end_value: 0.01, start_value: 1.0}
model:
  _target_: priorseg.modeling.FastCondInst
  backbone:
    _target_: priorseg.modeling.LightFPN
    bottom_up:
      _target_: priorseg.modeling.TimmBackbone
      freeze_at: 2
      name: mobilenetv3_large_100.ra_in1k
      out_features: [res2, res3, res4, res5]
    channels: 64
    detail_channels: 16
    pooled: 128
  criterion: {_target_: priorseg.modeling.AlignedCriterion, box_weight: 2.0, points_each: 10, power: 6.0}
  decoder: {_target_: priorseg.modeling.DistanceDecoder, activation: exp_stride, num_levels: 3}
  glrdn: null
  head: {_target_: priorseg.modeling.LightHead, channels: '${..backbone.channels}', depth: 2, num_classes: 3}
  mask_branch: {_target_: priorseg.modeling.DetailBranch, channels: '${..backbone.detail_channels}', in_channels: '${..head.channels}', out_channels: 8}
  mask_head: {_target_: priorseg.modeling.WindowMaskHead, cells: 32, channels: '${..mask_branch.out_channels}', in_channels: '${..head.channels}', margin: 0.15}
  mask_weight: 2.0
  max_masks: 96
  pixel_mean: [123.675, 116.28, 103.53]
  pixel_std: [58.395, 57.12, 57.375]
  second_head: false
  selector: {_target_: priorseg.modeling.DetectionSelector, max_detections: 100, nms_threshold: 0.5, per_level: 300, threshold: 0.010000000000000002}
  sgfem: null
optimizer:
  _target_: priorseg.engine.Muon
  betas: [0.9, 0.99]
  fused: true
  lr: 0.004
  params: {_target_: priorseg.engine.parameter_groups, backbone_factor: 0.1, lr: '${..lr}'}
  weight_decay: 0.05
train:
  accumulation: 1
  amp: {enabled: '${..unfitted.amp}'}
  cache_maps: true
  checkpointer: {max_to_keep: 2, period: 2}
  clip_norm: 1.0
  closing_start: 1.0
  compile: false
  ddp: {broadcast_buffers: false, find_unused_parameters: false, fp16_compression: false}
  device: cpu
  ema_decay: null
  epochs: null
  eval_period: 0
  hold_out: 0.2
  init_checkpoint: ''
  log_period: 20
  max_iter: 2
  output_dir: RUN
  patience: null
  precision: auto
  recipe:
    context: 1.5
    epochs: 30
    few_images: 250
    fewest_windows: 2400
    least_window: 320
    most_zoom: 1.3
    sizes: [320, 800]
    small_object: 18
    spreads: [0.4, 0.65]
    zoom_ranges: [1.85, 5.0]
  seed: 0
  unfitted:
    amp: false
    batch: 4
    lr: 0.004
    max_iter: 90000
    period: 5000
    size: 384
    window: 320
    zoom: [0.7, 1.3]
  validation_loss: false
