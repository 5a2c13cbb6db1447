# Fit an exponential decay over a constant background.
# The data were made from initial = 480, rate = 0.35 and background = 20, with noise of 6.
graphad: 1
inputs:
  minutes: [batch]
  signal: [batch]
params:
  initial: 100
  rate: {value: 1, bounds: [0, inf]}
  background: 0
vertices:
  curve: initial * exp(-rate * minutes) + background
  error: mse(curve, signal)
outputs: [curve]
loss: error
data:
  file: decay.csv
