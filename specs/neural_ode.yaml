# A neural ODE: a small network learns a pendulum's equation of motion from 200 short swings.
# The data were made from angle'' = -sin(angle) - 0.3 * angle', with noise of 0.02.
graphad: 1
inputs:
  start: [batch, 2]
  later: [batch, 3, 2]
blocks:
  slope(y, t): dense(tanh(dense(y, 32)), 2)
vertices:
  path: odeint(slope, start, [0, 1, 2, 3], rtol=1e-4, atol=1e-5, method=nonstiff)
  predicted: swapaxes(path[1:], 0, 1)
  error: mse(predicted, later)
outputs: [predicted]
loss: error
data:
  file: neural_ode.csv
  columns: {start: [angle, speed], later: "later_*"}
train:
  optimizer: adam(lr=cosine(3e-2))
  epochs: 200
  batch: 20
  validation: 0.2
