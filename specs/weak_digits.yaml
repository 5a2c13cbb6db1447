# A digit classifier that is far too small, as a start for `graphad search`.
graphad: 1
inputs:
  pixels: [batch, 1, 8, 8]
  digit: {shape: [batch], dtype: int}
vertices:
  features: relu(conv2d(pixels / 16, 2, padding=same))
  pooled: max_pool2d(features, 2)
  hidden: relu(dense(flatten(pooled), 6))
  logits: dense(hidden, 10)
  error: cross_entropy(logits, digit)
  accuracy: accuracy(logits, digit)
outputs: [logits]
loss: error
data:
  file: digits.csv
  columns: {pixels: "p*"}
train:
  optimizer: adam(lr=cosine(5e-3))
  metrics: [accuracy]
search:
  population: 10
  generations: 12
  epochs: 6
  changes: 3
  width_step: 2
  max_params: 100000
  validation: 0.15
  test: 0.2
