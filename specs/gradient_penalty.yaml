# A digit classifier that is penalised for its slope with respect to the pixels.
graphad: 1
vars: {strength: 10}
inputs:
  pixels: [batch, 64]
  digit: {shape: [batch], dtype: int}
vertices:
  hidden: gelu(dense(pixels / 16, 96))
  logits: dense(hidden, 10)
  error: cross_entropy(logits, digit)
  # The rows are independent, so one gradient holds the slope of each row's own error.
  slope: grad(error * batch, pixels)
  penalty: mean(sum(slope ** 2, axis=1))
  total: error + strength * penalty
  accuracy: accuracy(logits, digit)
outputs: [logits]
loss: total
data:
  file: digits.csv
  columns: {pixels: "p*"}
train:
  optimizer: adam(lr=5e-3)
  epochs: 30
  validation: 0.2
  metrics: [accuracy, penalty]
