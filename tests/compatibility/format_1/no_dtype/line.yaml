inputs: {x: [batch], y: [batch]}
params: {slope: 0.1, offset: 0.3}
vertices:
  error: mse(slope * x + offset, y)
loss: error
data: {file: line.csv}
train: {optimizer: adam(lr=0.05), epochs: 2, batch: 4, validation: 0}
