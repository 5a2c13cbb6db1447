# An LSTM that reads a digit one row of pixels at a time.
graphad: 1
inputs:
  pixels: [batch, 8, 8]
  digit: {shape: [batch], dtype: int}
vertices:
  states: lstm(pixels / 16, 64)
  logits: dense(states[:, -1], 10)
  error: cross_entropy(logits, digit)
  accuracy: accuracy(logits, digit)
outputs: [logits]
loss: error
data:
  file: digits.csv
  columns: {pixels: "p*"}
train:
  optimizer: adam(lr=1e-2)
  epochs: 30
  validation: 0.2
  metrics: [accuracy]
