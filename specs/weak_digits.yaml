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
  optimizer: adamw(lr=cosine(5e-3), weight_decay=0.2)
  metrics: [accuracy]
search:
  population: 8
  generations: 8
  epochs: 12
  changes: 5
  mutations: {grow: 8, shrink: 1, insert: 3, remove: 0.5, connect: 0.5, disconnect: 0.5, kernel: 0.5, activation: 0.5, lr: 0.5}
  width_step: 4
  max_params: 80000
  monitor: error  # on so few rows, the best accuracy is mostly luck
  validation: 0.15
  test: 0.2
