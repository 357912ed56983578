# Give it the training set alone, so that each seed holds some of it out.
config: condinst_fast
size: 256
epochs: 10
seeds: [0, 1]
audit: false
variants:
  glrdn_1: {with: glrdn, set: {model.glrdn.weight: 1}}
  glrdn_5: {with: glrdn, set: {model.glrdn.weight: 5}}
  glrdn_25: {with: glrdn, set: {model.glrdn.weight: 25}}
  sodet_10: {with: sodet, set: {model.min_score: 0.1}}
  sodet_30: {with: sodet, set: {model.min_score: 0.3}}
  sodet_10_live: {with: sodet, set: {model.min_score: 0.1, train.cache_maps: false}}
