inputs: {ts: [N], y_init: [2], y: [N, 2]}
params:
  theta: {value: [1, 0.05, 1, 0.05], bounds: [0, inf]}
  z_init: {value: [10, 10], bounds: [0, inf]}
  sigma: {value: [0.4, 0.4], bounds: [0, inf]}
blocks:
  slope(z, t): z * stack([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]])
vertices:
  z: odeint(slope, z_init, concat([[0], ts]), rtol=1e-5, atol=1e-3, method=nonstiff, max_steps=2000)
  rates: sum(normal_logpdf(theta, [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]))
  prior: rates + sum(lognormal_logpdf(z_init, log(10)) + lognormal_logpdf(sigma, -1))
  error: -prior - sum(lognormal_logpdf(concat([y_init[none], y]), log(z), sigma))
loss: error
