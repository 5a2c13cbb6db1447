"""Ordinary programs from statistics, physics and numerics."""

import numpy as np

from benchmarks.scientific.program import Program


class Kalman(Program):
    """The log likelihood of a linear state-space model."""

    states, sensors, steps = 4, 2, 1000

    def draw(self, rng):
        variables = {
            "motion": 0.7 * np.eye(self.states) + rng.normal(0, 0.1, (self.states, self.states)),
            "sensing": rng.normal(size=(self.sensors, self.states)),
            "log_drift": rng.normal(-1, 0.1, self.states),
            "log_noise": rng.normal(-1, 0.1, self.sensors),
        }
        return variables, {"readings": rng.normal(size=(self.steps, self.sensors))}

    def function(self, xp, motion, sensing, log_drift, log_noise, readings):
        drift, noise = xp.diag(xp.exp(log_drift)), xp.diag(xp.exp(log_noise))

        def step(state, reading):
            mean, spread, likelihood = state
            mean, spread = motion @ mean, motion @ spread @ xp.transpose(motion) + drift
            error = reading - sensing @ mean
            expected = sensing @ spread @ xp.transpose(sensing) + noise
            gain = xp.transpose(xp.solve(expected, sensing @ spread))
            likelihood = likelihood + _log_normal(xp, error, expected)
            return mean + gain @ error, spread - gain @ sensing @ spread, likelihood

        start = xp.zeros([self.states]), xp.eye(self.states), xp.zeros([])
        return xp.loop(step, start, over=readings)[2]

    def casadi(self, ca, motion, sensing, log_drift, log_noise, readings):
        drift, noise = ca.diag(ca.exp(log_drift)), ca.diag(ca.exp(log_noise))
        state = [ca.SX.sym("mean", self.states), ca.SX.sym("spread", self.states, self.states)]
        reading, fixed = ca.SX.sym("reading", self.sensors), [motion, sensing, log_drift, log_noise]
        mean, spread = motion @ state[0], motion @ state[1] @ motion.T + drift
        error, shared = reading - sensing @ mean, sensing @ spread
        expected = shared @ sensing.T + noise
        gain, factor = ca.solve(expected, shared).T, ca.chol(expected).T
        cost = ca.sumsqr(ca.solve(factor, error)) / 2 + ca.sum1(ca.log(ca.diag(factor)))
        results = [mean + gain @ error, spread - gain @ shared, cost]
        run = ca.Function("step", [*state, reading, *fixed], results).mapaccum("run", self.steps, 2)
        return -ca.sum2(run(np.zeros(self.states), np.eye(self.states), readings.T, *fixed)[2])


def _log_normal(xp, x, covariance):
    """The log density about 0, without its constant."""
    factor = xp.cholesky(covariance)
    whitened = xp.solve_triangular(factor, x, lower=True)
    return -xp.sum(whitened**2) / 2 - xp.sum(xp.log(xp.diagonal(factor)))


class SortLoop(Program):
    """A sort and a running sum of a few numbers in every step."""

    size, steps = 32, 500

    def draw(self, rng):
        data = {"shocks": rng.normal(size=(self.steps, self.size))}
        return {"scales": rng.uniform(0.5, 1.5, self.size)}, data

    def function(self, xp, scales, shocks):
        def step(x, shock):
            return xp.cumsum(xp.sort(x / 2 + scales * shock), axis=0) / self.size

        return xp.mean(xp.scan(step, xp.zeros([self.size]), over=shocks) ** 2)


class Recurrence(Program):
    """A scalar recurrence that reads `x[t]` by index, with `x` among the variables."""

    steps = 5000

    def draw(self, rng):
        return {"decay": 0.9, "x": rng.normal(size=self.steps)}, {}

    def function(self, xp, decay, x):
        def step(level, t):
            return xp.tanh(decay * level + x[t])

        return xp.sum(xp.scan(step, xp.zeros([]), over=xp.arange(self.steps)) ** 2)

    def casadi(self, ca, decay, x):
        level = total = 0
        for t in range(self.steps):
            level = ca.tanh(decay * level + x[t])
            total += level**2
        return total


class Rosenbrock(Program):
    """The dense Hessian."""

    wants = "hessian"
    size = 500

    def draw(self, rng):
        return {"x": rng.normal(size=self.size)}, {}

    def function(self, xp, x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


class GaussianProcess(Program):
    """The marginal likelihood, with a length scale for each axis."""

    count, dims = 400, 3

    def draw(self, rng):
        variables = {"log_lengths": rng.normal(0, 0.1, self.dims), "log_signal": 0.1}
        places = rng.normal(size=(self.count, self.dims))
        values = np.sin(places.sum(1)) + rng.normal(0, 0.3, self.count)
        return variables | {"log_noise": -2.0}, {"places": places, "values": values}

    def function(self, xp, log_lengths, log_signal, log_noise, places, values):
        scaled = places / xp.exp(log_lengths)
        kernel = xp.exp(log_signal - xp.sum((scaled[:, None] - scaled) ** 2, axis=2) / 2)
        return _log_normal(xp, values, kernel + xp.exp(log_noise) * xp.eye(self.count))


class Hmm(Program):
    """The forward algorithm of a hidden Markov model, in logarithms."""

    states, symbols, steps = 8, 20, 2000

    def draw(self, rng):
        variables = {
            "moves": rng.normal(size=(self.states, self.states)),
            "emissions": rng.normal(size=(self.symbols, self.states)),
        }
        return variables, {"text": rng.integers(0, self.symbols, self.steps)}

    def function(self, xp, moves, emissions, text):
        moves, emissions = xp.log_softmax(moves, axis=1), xp.log_softmax(emissions, axis=0)

        def step(belief, symbol):
            return xp.logsumexp(belief[:, None] + moves, axis=0) + emissions[symbol]

        return xp.logsumexp(xp.loop(step, xp.zeros([self.states]), over=text))


class NBody(Program):
    """Softened gravity by the symplectic Euler method, by the masses and the first velocities."""

    bodies, steps, dt = 24, 200, 0.005

    def draw(self, rng):
        shape = self.bodies, 3
        variables = {"masses": rng.uniform(0.1, 1, self.bodies), "launch": rng.normal(size=shape)}
        return variables, {"origin": rng.normal(size=shape)}

    def function(self, xp, masses, launch, origin):
        def step(state):
            places, speeds = state
            gaps = places - places[:, None]
            squares = xp.sum(gaps**2, axis=2) + 0.1
            pulls = masses / (squares * xp.sqrt(squares))
            speeds = speeds + self.dt * xp.sum(pulls[:, :, None] * gaps, axis=1)
            return places + self.dt * speeds, speeds

        return xp.mean(xp.loop(step, (origin, launch), times=self.steps)[0] ** 2)


class Heat(Program):
    """The heat equation on a plate with cold edges, by its start and a field of conductivities."""

    side, steps = 64, 100

    def draw(self, rng):
        shape = self.side, self.side
        variables = {"initial": rng.random(shape), "conductivity": rng.uniform(0.05, 0.2, shape)}
        return variables, {"target": rng.random(shape)}

    def function(self, xp, initial, conductivity, target):
        def step(u):
            edged = xp.pad(u, 1)
            around = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
            return u + conductivity * (around - 4 * u)

        return xp.mean((xp.loop(step, initial, times=self.steps) - target) ** 2)


class Sinkhorn(Program):
    """The cost of entropic transport between two clouds, through the iterations."""

    count, steps, blur = 100, 50, 0.1

    def draw(self, rng):
        return {"source": rng.random((self.count, 2))}, {"target": rng.random((self.count, 2))}

    def function(self, xp, source, target):
        costs = xp.sum((source[:, None] - target) ** 2, axis=2)
        kernel = xp.exp(-costs / self.blur)

        def rows_for(columns):
            return 1 / (kernel @ columns)

        columns = xp.loop(
            lambda columns: 1 / (rows_for(columns) @ kernel),
            xp.ones([self.count]),
            times=self.steps,
        )
        return rows_for(columns) @ (kernel * costs) @ columns / self.count


class Garch(Program):
    """The likelihood of returns whose variance follows GARCH(1, 1)."""

    steps = 4000

    def draw(self, rng):
        variables = {"base": 0.1, "reaction": 0.15, "memory": 0.8}
        return variables, {"returns": rng.standard_t(5, self.steps)}

    def function(self, xp, base, reaction, memory, returns):
        def step(variance, last):
            return base + reaction * last**2 + memory * variance

        variances = xp.scan(step, xp.ones([]), over=returns[:-1])
        return -xp.sum(xp.log(variances) + returns[1:] ** 2 / variances) / 2

    def casadi(self, ca, base, reaction, memory, returns):
        variance, total = 1, 0
        for t in range(1, self.steps):
            variance = base + reaction * returns[t - 1] ** 2 + memory * variance
            total += ca.log(variance) + returns[t] ** 2 / variance
        return -total / 2


class Dirichlet(Program):
    """The likelihood of a Dirichlet-multinomial regression."""

    rows, features, classes = 2000, 5, 20

    def draw(self, rng):
        data = {"design": rng.normal(size=(self.rows, self.features))}
        data["counts"] = rng.poisson(3, (self.rows, self.classes)).astype(float)
        return {"effects": rng.normal(0, 0.3, (self.features, self.classes))}, data

    def function(self, xp, effects, design, counts):
        def log_rising(x, count):
            return xp.sum(xp.gammaln(x + count) - xp.gammaln(x))

        shares = xp.exp(design @ effects)
        totals = xp.sum(shares, axis=1), xp.sum(counts, axis=1)
        return log_rising(shares, counts) - log_rising(*totals)


class Elasticity(Program):
    """A mesh's Ogden energy, from the eigenvalues and the determinant of each tetrahedron."""

    nodes, cells = 600, 2000

    def draw(self, rng):
        rest = rng.normal(size=(self.nodes, 3))
        corners = np.array([rng.choice(self.nodes, 4, replace=False) for _ in range(self.cells)])
        inverses = np.linalg.inv(rest[corners[:, 1:]] - rest[corners[:, :1]])
        # Near an affine map, so that no cell is flattened or turned inside out.
        places = rest * [0.8, 1, 1.3] + rng.normal(0, 1e-5, rest.shape)
        return {"places": places}, {"corners": corners, "inverses": inverses}

    def function(self, xp, places, corners, inverses):
        strain = inverses @ (places[corners[:, 1:]] - places[corners[:, :1]])
        stretches = xp.eigvalsh(xp.swapaxes(strain, 1, 2) @ strain)
        return xp.sum(stretches**0.65) + xp.sum((xp.det(strain) - 1) ** 2)


class Tridiagonal(Program):
    """Thomas' algorithm: a scan that eliminates, and one backwards that substitutes."""

    size = 4000

    def draw(self, rng):
        variables = {name: rng.uniform(-1, 1, self.size) for name in ("below", "above", "right")}
        return variables | {"middle": rng.uniform(3, 4, self.size)}, {}

    def function(self, xp, below, middle, above, right):
        def eliminate(last, row):
            pivot = row[1] - row[0] * last[0]
            return row[2] / pivot, (row[3] - row[0] * last[1]) / pivot

        zero = xp.zeros([])
        rows = xp.scan(eliminate, (zero, zero), over=(below, middle, above, right))
        upwards = xp.flip(rows[0]), xp.flip(rows[1])
        return xp.sum(xp.scan(lambda x, row: row[1] - row[0] * x, zero, over=upwards) ** 2)


class Bouncing(Program):
    """A ball with drag, which either flies or bounces in each step."""

    steps, dt = 3000, 0.002

    def draw(self, rng):
        return {"launch": [1.0, 3.0], "drag": 0.05, "bounce": 0.9}, {}

    def function(self, xp, launch, drag, bounce):
        def fly(place, speed):
            push = np.array([0, -9.81]) - drag * xp.sqrt(xp.sum(speed**2)) * speed
            return place + self.dt * speed, speed + self.dt * push

        def rebound(place, speed):
            mirror = np.array([1.0, -1.0])
            return place * mirror, bounce * speed * mirror

        def step(state):
            place, speed = state
            following = xp.cond(place[1] < 0, rebound, fly, place, speed)
            return following[0], following[1]

        return xp.mean(xp.scan(step, (np.array([0.0, 1.0]), launch), times=self.steps)[0] ** 2)


PROGRAMS = [Kalman, SortLoop, Recurrence, Rosenbrock, GaussianProcess, Hmm, NBody, Heat, Sinkhorn]
PROGRAMS += [Garch, Dirichlet, Elasticity, Tridiagonal, Bouncing]
