inputs: {y: [8], sigma: [8]}
params:
  mu: 0
  tau: {value: 1, bounds: [0, inf]}
  z: {shape: [8]}
vertices:
  theta: mu + tau * z
  prior: normal_logpdf(mu, 0, 5) + cauchy_logpdf(tau, 0, 5) + sum(normal_logpdf(z))
  error: -prior - sum(normal_logpdf(y, theta, sigma))
loss: error
sample: {derived: [theta]}
