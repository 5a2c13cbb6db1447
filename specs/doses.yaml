# Fit the uptake and the saturating removal of a drug, from four doses in each of 12 subjects.
# The data were made from uptake = 1.1, most = 22, half = 3.5 and volume = 0.6, with noise of 0.2.
graphad: 1
vars:
  hours: [0, 1, 2, 4, 7, 13, 19, 26, 34, 43, 54]
inputs:
  weight: [batch]
  dose: [batch]
  interval: [batch]
  measured: [batch, 10]
params:
  uptake: {value: 0.5, bounds: [0, inf]}  # from the gut, per hour
  most: {value: 10, bounds: [0, inf]}  # mg removed in an hour, at a high level
  half: {value: 1, bounds: [0, inf]}  # the level at which half as much is removed
  volume: {value: 1, bounds: [0, inf]}  # litres for each kg
blocks:
  slope(y, t, litres):
    gut, level: y
    return: (-uptake * gut, (uptake * gut - most * level / (half + level)) / litres)
  swallow(y, i, mg): (y[0] + mg, y[1])
  subject(kg, mg, gap):
    course: odeint(slope, (0, 0), hours, jumps=gap * arange(4), jump=swallow, litres=volume * kg, mg=mg)
    return: course[1][1:]
vertices:
  levels: vmap(subject, weight, dose, interval)
  error: mse(levels, measured)
outputs: [levels]
loss: error
data:
  file: doses.csv
  columns: {measured: "hour*"}
