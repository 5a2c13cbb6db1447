# A GRU written out with scan. Its parameters have the names of those in torch.nn.GRU.
graphad: 1
vars: {steps: 64, features: 24, units: 96}
inputs:
  signal: [batch, steps, features]
  target: [batch, steps, 1]
blocks:
  cell(h, x):
    weight_ih_l0: param([3 * units, features], init=glorot)
    weight_hh_l0: param([3 * units, units], init=glorot)
    bias_ih_l0: param([3 * units], init=zeros)
    bias_hh_l0: param([3 * units], init=zeros)
    from_x: split(x @ transpose(weight_ih_l0) + bias_ih_l0, 3, axis=1)
    from_h: split(h @ transpose(weight_hh_l0) + bias_hh_l0, 3, axis=1)
    reset: sigmoid(from_x[0] + from_h[0])
    update: sigmoid(from_x[1] + from_h[1])
    new: tanh(from_x[2] + reset * from_h[2])
    return: (1 - update) * new + update * h
vertices:
  gru: scan(cell, zeros([batch, units]), over=signal, axis=1)
  prediction: dense(gru, 1)
  error: mse(prediction, target)
outputs: [prediction]
loss: error
