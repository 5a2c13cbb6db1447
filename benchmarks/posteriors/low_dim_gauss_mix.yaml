inputs: {y: [N]}
params:
  mu: {shape: [2], constraint: ordered}
  sigma: {value: [1, 1], bounds: [0, inf]}
  theta: {value: 0.5, bounds: [0, 1]}
vertices:
  first: log(theta) + normal_logpdf(y, mu[0], sigma[0])
  second: log1p(-theta) + normal_logpdf(y, mu[1], sigma[1])
  prior: sum(normal_logpdf(mu, 0, 2) + normal_logpdf(sigma, 0, 2)) + beta_logpdf(theta, 5, 5)
  error: -prior - sum(logaddexp(first, second))
loss: error
