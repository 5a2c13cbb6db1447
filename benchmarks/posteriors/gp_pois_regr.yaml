inputs: {x: [11], y: [11]}
params:
  rho: {value: 1, bounds: [0, inf]}
  alpha: {value: 1, bounds: [0, inf]}
  sigma: {value: 1, bounds: [0, inf]}
vertices:
  covariance: alpha ** 2 * exp(-(x[:, none] - x) ** 2 / (2 * rho ** 2)) + sigma * eye(11)
  prior: gamma_logpdf(rho, 25, 4) + normal_logpdf(alpha, 0, 2) + normal_logpdf(sigma)
  error: -prior - multivariate_normal_logpdf(y, 0, covariance)
loss: error
