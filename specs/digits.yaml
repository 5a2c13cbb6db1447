# A small convolutional net that reads 8 x 8 handwritten digits.
# Data: "Optical Recognition of Handwritten Digits" by E. Alpaydin (1998), from the UCI repository.
graphad: 1
vars: {filters: 24}
inputs:
  pixels: [batch, 1, 8, 8]
  digit: {shape: [batch], dtype: int}
vertices:
  edges: relu(batchnorm(conv2d(pixels, filters, padding=same, bias=false)))
  strokes: batchnorm(conv2d(edges, filters, padding=same, bias=false))
  pooled: max_pool2d(relu(edges + strokes), 2)
  logits: dense(dropout(flatten(pooled), 0.3), 10)
  error: cross_entropy(logits, digit)
  accuracy: accuracy(logits, digit)
outputs: [logits]
loss: error
data:
  file: digits.csv
  columns: {pixels: "p*"}
train:
  optimizer: adam(lr=2e-3)
  epochs: 15
  batch: 32
  validation: 0.2
  metrics: [accuracy]
