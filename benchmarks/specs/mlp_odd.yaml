# A regression net none of whose widths fills a whole number of vectors.
graphad: 1
inputs:
  x: [batch, 13]
  target: [batch, 3]
vertices:
  hidden:
    - silu(dense(x, 37))
    - silu(dense(_, 101))
    - silu(dense(_, 53))
    - silu(dense(_, 37))
  prediction: dense(hidden, 3)
  error: mse(prediction, target)
outputs: [prediction]
loss: error
