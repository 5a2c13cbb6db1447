inputs: {y: [T], sigma1: []}
params:
  mu: 0
  alpha0: {value: 1, bounds: [0, inf]}
  shares: {shape: [3], constraint: simplex}
blocks:
  step(variance, last): alpha0 + shares[0] * (last - mu) ** 2 + shares[1] * variance
vertices:
  alpha1: shares[0]
  beta1: shares[1]
  variances: concat([[sigma1 ** 2], scan(step, sigma1 ** 2, over=y[:-1])])
  error: -sum(normal_logpdf(y, mu, sqrt(variances)))
loss: error
sample: {derived: [alpha1, beta1]}
