# Fit a circuit to an impedance spectrum, in complex numbers.
# The data were made from series = 12, transfer = 250, layer = 4e-5 and power = 0.88, with 1% noise.
graphad: 1
inputs:
  hertz: [batch]
  resistance: [batch]
  reactance: [batch]
params:
  series: {value: 1, bounds: [0, inf]}  # ohms
  transfer: {value: 100, bounds: [0, inf]}  # ohms, beside the layer
  layer: {value: 1.0e-4, bounds: [0, inf]}  # an element of constant phase
  power: {value: 0.7, bounds: [0, 1]}  # 1 for a capacitor
vertices:
  circuit: series + 1 / (1 / transfer + layer * (2j * pi * hertz) ** power)
  measured: resistance + 1j * reactance
  error: mean(abs((circuit - measured) / abs(measured)) ** 2)
outputs: [circuit]
loss: error
data:
  file: impedance.csv
