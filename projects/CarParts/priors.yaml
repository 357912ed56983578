config: condinst_fast
size: 256
epochs: 10
seeds: [0, 1, 2]
audit_sweeps: 16
variants:
  random_shift: {with: random_shift}
  gada: {with: gada}
  sgfem: {with: sgfem}
  both: {with: [gada, sgfem]}
  glrdn: {with: glrdn}
  sodet: {with: sodet}
  all_four: {with: [gada, sgfem, glrdn, sodet]}
