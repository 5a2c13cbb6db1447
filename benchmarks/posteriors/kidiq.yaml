inputs: {kid_score: [N], mom_iq: [N]}
params:
  beta: {shape: [2]}
  sigma: {value: 1, bounds: [0, inf]}
vertices:
  likelihood: sum(normal_logpdf(kid_score, beta[0] + beta[1] * mom_iq, sigma))
  error: -likelihood - cauchy_logpdf(sigma, 0, 2.5)
loss: error
