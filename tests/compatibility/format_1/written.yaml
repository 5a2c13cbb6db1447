graphad: 1
dtype: float64
inputs:
  x: [batch, 4]
  kind: {shape: [batch], dtype: int}
params:
  gain: {value: 0.5, bounds: [0.0, 2.0]}
  offset: {shape: [3], init: "normal(std=0.1, mean=0.0)"}
  levels: {value: [1.0, 0.5, 0.25], trainable: false}
blocks:
  scan_body(carry): gain * sin(carry) + offset
  settled_body(start, looped): 0.3 * tanh(start) + looped
  __2(args): identity(args)
  __3(args_2): -args_2
vertices:
  stem.0: dense(x, 3, bias=false)
  stem.1: relu(batchnorm(stem.0))
  stem.2: dropout(stem.1, rate=0.1)
  stem: stem.2
  body.0.inner: tanh(dense(stem, 3))
  body.0: stem + dense(body.0.inner, 3)
  body.1.inner: tanh(dense(body.0, 3))
  body.1: body.0 + dense(body.1.inner, 3)
  body: body.1
  __1: scan(scan_body, body, times=2, axis=0)
  looped: __1[-1]
  settled: fixed_point(settled_body, zeros_like(looped), looped=looped)
  __4: cond(gain > 0, __2, __3, settled)
  chosen: __4 * levels
  tied: dense(chosen + body, 3, weight=body.0.inner.weight)
  logits: dense(tied[:, ::-1], 3)
  error: cross_entropy(logits, kind) + 0.001 * l2_penalty(logits) + 0.01 * sum(grad(sum(body), stem) ** 2) / batch
  accuracy: accuracy(logits, kind)
outputs: [logits]
loss: error
data:
  file: table.csv
  columns: {x: ["* (cm)", site], kind: Kind}
  missing: mean
  standardize: [x]
train:
  optimizer: adamw(lr=warmup(lr=step_decay(lr=0.05, every=4), steps=2), clip_norm=5, groups=[group(match='*.bias', weight_decay=0)])
  epochs: 2
  batch: 8
  validation: 0.25
  metrics: [accuracy]
  monitor: "max(accuracy)"
fit:
  level: 0.9
search:
  population: 3
  generations: 1
  epochs: 1
  elites: 1
  mutations: {activation: 1.0, lr: 1.0}
