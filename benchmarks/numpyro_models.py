"""The models of `posteriors/`, for NumPyro."""

import jax
import jax.numpy as jnp
from jax.experimental.ode import odeint
from numpyro import distributions as d
from numpyro import factor, sample


def _flat(name, support, size=None):
    return sample(name, d.ImproperUniform(support, (), (size,) if size else ()))


def eight_schools(y, sigma, **_):
    mu, tau = sample("mu", d.Normal(0, 5)), sample("tau", d.HalfCauchy(5))
    sample("y", d.Normal(mu + tau * sample("z", d.Normal(jnp.zeros(8))), sigma), obs=y)


def kidiq(kid_score, mom_iq, **_):
    beta, sigma = _flat("beta", d.constraints.real, 2), sample("sigma", d.HalfCauchy(2.5))
    sample("y", d.Normal(beta[0] + beta[1] * mom_iq, sigma), obs=kid_score)


def garch(y, sigma1, **_):
    mu, alpha0 = _flat("mu", d.constraints.real), _flat("alpha0", d.constraints.positive)
    shares = sample("shares", d.Dirichlet(jnp.ones(3)))

    def step(variance, last):
        return (alpha0 + shares[0] * (last - mu) ** 2 + shares[1] * variance,) * 2

    variances = jnp.append(sigma1**2, jax.lax.scan(step, sigma1**2, y[:-1])[1])
    sample("y", d.Normal(mu, jnp.sqrt(variances)), obs=y)


def hmm_example(y, **_):
    moves = jnp.log(sample("theta", d.Dirichlet(jnp.ones((2, 2)))))
    mu = _flat("mu", d.constraints.positive_ordered_vector, 2)
    emitted = d.Normal(mu).log_prob(y[:, None])

    def step(known, seen):
        return jax.nn.logsumexp(known[:, None] + moves, 0) + seen, None

    last = jax.lax.scan(step, emitted[0], emitted[1:])[0]
    factor("y", jax.nn.logsumexp(last) + d.Normal(jnp.array([3, 10])).log_prob(mu).sum())


def hudson_lynx_hare(ts, y_init, y, **_):
    rates = jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
    theta = sample("theta", d.TruncatedNormal(*rates, low=0))
    start = sample("z_init", d.LogNormal(jnp.log(10) * jnp.ones(2)))
    sigma = sample("sigma", d.LogNormal(-jnp.ones(2)))

    def slope(z, t, k):
        return z * jnp.stack([k[0] - k[1] * z[1], k[3] * z[0] - k[2]])

    z = odeint(slope, start, jnp.append(0.0, ts), theta, rtol=1e-5, atol=1e-3, mxstep=2000)
    sample("y", d.LogNormal(jnp.log(z), sigma), obs=jnp.vstack([y_init, y]))


def gp_pois_regr(x, y, **_):
    rho, alpha = sample("rho", d.Gamma(25, 4)), sample("alpha", d.HalfNormal(2))
    covariance = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
    covariance += sample("sigma", d.HalfNormal(1)) * jnp.eye(len(x))
    sample("y", d.MultivariateNormal(0, covariance), obs=y)


def low_dim_gauss_mix(y, **_):
    mu = _flat("mu", d.constraints.ordered_vector, 2)
    sigma, theta = sample("sigma", d.HalfNormal(jnp.full(2, 2))), sample("theta", d.Beta(5, 5))
    first, second = (d.Normal(mu[i], sigma[i]).log_prob(y) for i in (0, 1))
    either = jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second)
    factor("y", either.sum() + d.Normal(0, 2).log_prob(mu).sum())
