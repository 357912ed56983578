# Every object goes to cells of 16 px: coarse for its size, and a level that SGFEM serves.
config: condinst_tiny
epochs: 14
set: {model.criterion.size_limits: [8, 64, 128, 256]}
audit_sweeps: 40
variants:
  gada:
    with: gada
    set:
      dataloader.train.mapper.shift.size_limits: [8, 64, 128, 256]
      dataloader.train.mapper.shift.jitter: 1
  sgfem: {with: sgfem}
