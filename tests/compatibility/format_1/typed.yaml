# Every section that a saved model carries, and the forms whose spelling is the writer's own.
graphad: 1
dtype: float64
vars: {width: 3}
inputs:
  x: [batch, 4]
  kind: {shape: [batch], dtype: int}
params:
  gain: {value: 0.5, bounds: [0, 2]}
  offset: {shape: [width], init: "normal(std=0.1)"}
  levels: {value: [1, 0.5, 0.25], trainable: false}
blocks:
  skip(h, units=width):
    inner: tanh(dense(h, units))
    return: h + dense(inner, width)
  settle(z, drive): 0.3 * tanh(z) + drive
  damp(h): gain * sin(h) + offset
vertices:
  stem:
    - dense(x, width, bias=false)
    - relu(batchnorm(_))
    - dropout(_, 0.1)
  body: repeat(skip, stem, times=2)
  looped: scan(damp, body, times=2)[-1]
  settled: fixed_point(settle, zeros_like(looped), drive=looped)
  chosen: cond(gain > 0, identity, negative, settled) * levels
  tied: dense(chosen + body, width, weight=body.0.inner.weight)
  logits: dense(tied[:, ::-1], 3)
  error: cross_entropy(logits, kind) + 1e-3 * l2_penalty(logits) + 0.01 * sum(grad(sum(body), stem) ** 2) / batch
  accuracy: accuracy(logits, kind)
outputs: [logits]
loss: error
data:
  file: table.csv
  columns: {x: ["* (cm)", site], kind: Kind}
  standardize: [x]
  missing: mean
train:
  optimizer: adamw(lr=warmup(step_decay(0.05, every=4), steps=2), clip_norm=5, groups=[group("*.bias", weight_decay=0)])
  epochs: 2
  batch: 8
  validation: 0.25
  metrics: [accuracy]
  monitor: max(accuracy)
fit: {level: 0.9}
search: {population: 3, generations: 1, epochs: 1, elites: 1, mutations: [activation, lr]}
