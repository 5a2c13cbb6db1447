# Fit and sample the dose at which half of the subjects respond, from only 30 of them.
# The data were made from middle = 5 and steepness = 2.
graphad: 1
inputs:
  dose: [batch]
  treated: [batch]
  responded: [batch]
params:
  middle: {value: 3, bounds: [0, inf]}
  steepness: {value: 1, bounds: [0, inf]}
vertices:
  logits: steepness * log(dose / middle)
  expected: treated * sigmoid(logits)
  likelihood: sum(binomial_logpmf(responded, treated, logits=logits))
  prior: lognormal_logpdf(middle, log(4), 1.5) + lognormal_logpdf(steepness, log(2), 0.7)
  error: -likelihood - prior
  dose90: middle * 9 ** (1 / steepness)  # at which nine in ten respond
outputs: [expected]
loss: error
data:
  file: assay.csv
fit: {likelihood: sum, derived: [dose90]}
sample: {derived: [dose90]}
