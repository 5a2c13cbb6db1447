# A digit classifier whose hidden layer is the equilibrium of a feedback loop.
graphad: 1
vars: {width: 48}
inputs:
  pixels: [batch, 64]
  digit: {shape: [batch], dtype: int}
params:
  feedback: {shape: [width, width], init: glorot}
blocks:
  settle(z, drive, coupling): tanh(z @ coupling + drive)
vertices:
  drive: dense(pixels / 16, width)
  # With a norm below 1 the loop contracts, so it has one equilibrium, whatever it learns.
  coupling: 0.9 * feedback / norm(feedback)
  state: fixed_point(settle, zeros_like(drive), drive=drive, coupling=coupling)
  logits: dense(state, 10)
  error: cross_entropy(logits, digit)
  accuracy: accuracy(logits, digit)
outputs: [logits]
loss: error
data:
  file: digits.csv
  columns: {pixels: "p*"}
train:
  optimizer: adam(lr=5e-3)
  epochs: 30
  validation: 0.2
  metrics: [accuracy]
