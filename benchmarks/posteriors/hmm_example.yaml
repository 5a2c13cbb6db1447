inputs: {y: [N]}
params:
  theta1: {shape: [2], constraint: simplex}
  theta2: {shape: [2], constraint: simplex}
  mu: {value: [3, 10], constraint: ordered, bounds: [0, inf]}
blocks:
  step(known, seen, moves): logsumexp(known[:, none] + moves, axis=0) + seen
vertices:
  emitted: normal_logpdf(y[:, none], mu[none])
  forward: scan(step, emitted[0], over=emitted[1:], moves=log(stack([theta1, theta2])))
  error: -logsumexp(forward[-1]) - sum(normal_logpdf(mu, [3, 10]))
loss: error
