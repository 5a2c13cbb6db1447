"""Ten evals of GradBench (github.com/gradbench/gradbench), from their mathematics."""

import itertools

import numpy as np

from benchmarks.scientific.program import Program


class Gmm(Program):
    """A Gaussian mixture's log posterior under a Wishart prior, without the constants."""

    dims, components, count = 10, 25, 1000

    def draw(self, rng):
        shape, below = (self.components, self.dims), self.dims * (self.dims - 1) // 2
        variables = {
            "logits": rng.normal(size=self.components),
            "means": rng.random(shape),
            "log_scales": rng.normal(size=shape),
            "packed": rng.normal(size=(self.components, below)),
        }
        return variables, {"points": rng.normal(size=(self.count, self.dims))}

    def function(self, xp, logits, means, log_scales, packed, points):
        slots = np.zeros((self.dims, self.dims), int)
        slots[np.triu_indices(self.dims, 1)] = np.arange(packed.shape[1])
        diagonals = xp.exp(log_scales)[:, :, None] * xp.eye(self.dims)
        factors = xp.tril(packed[:, slots.T], -1) + diagonals  # packed by columns
        whitened = xp.einsum("kij,knj->kni", factors, points - means[:, None])
        scores = (logits + xp.sum(log_scales, axis=1))[:, None] - xp.sum(whitened**2, axis=2) / 2
        likelihood = xp.sum(xp.logsumexp(scores, axis=0)) - self.count * xp.logsumexp(logits)
        return likelihood - xp.sum(factors**2) / 2


class Ba(Program):
    """Bundle adjustment: each sighting's Jacobian by its camera, its point and its weight."""

    wants = "outputs"
    views, landmarks, sightings = 49, 7776, 31843

    def draw(self, rng):
        cameras, points = rng.normal(0, 0.2, (self.views, 11)), rng.normal(size=(self.landmarks, 3))
        cameras[:, 6] += 1  # the focal length
        points[:, 2] += 10
        variables = {"cameras": cameras, "points": points, "weights": rng.random(self.sightings)}
        index = np.arange(self.sightings)
        data = {"view": index % self.views, "landmark": index % self.landmarks}
        return variables, data | {"pixels": rng.normal(size=(self.sightings, 2))}

    def function(self, xp, cameras, points, weights, view, landmark, pixels):
        def inner(u, v):
            return xp.sum(u * v, axis=-1, keepdims=True)

        def rotated(v, rotation):  # Rodrigues' formula
            angle = xp.sqrt(inner(rotation, rotation))
            unit, cosine = rotation / angle, xp.cos(angle)
            along = unit * inner(unit, v) * (1 - cosine)
            return v * cosine + xp.cross(unit, v) * xp.sin(angle) + along

        def error(unknowns, pixel):
            parts = xp.split(unknowns, [3, 6, 7, 9, 10, 11, 14], axis=-1)
            rotation, position, focus, offset, quadratic, quartic, point, weight = parts
            seen = rotated(point - position, rotation)
            projected = seen[..., :2] / seen[..., 2:]
            square = inner(projected, projected)
            distorted = projected * (1 + quadratic * square + quartic * square**2)
            return weight * (distorted * focus + offset - pixel)

        unknowns = xp.concatenate([cameras[view], points[landmark], weights[:, None]], axis=1)
        return [xp.row_jacobians(error, unknowns, pixels)]


class Lstm(Program):
    """With diagonal weights. As in GradBench, a gate sees the input or the state, never both."""

    depth, length, bits = 2, 1024, 7

    def draw(self, rng):
        gates = self.depth, 4, self.bits
        variables = {"weights": rng.random(gates), "biases": rng.random(gates)}
        variables["ends"] = rng.random((3, self.bits))
        data = {"initial": rng.random((2 * self.depth, self.bits))}
        return variables, data | {"text": rng.random((self.length, self.bits)).round()}

    def function(self, xp, weights, biases, ends, initial, text):
        def cell(layer, x, hidden, memory):
            def gate(index, source):
                return source * weights[layer, index] + biases[layer, index]

            written = xp.sigmoid(gate(1, hidden)) * xp.tanh(gate(3, hidden))
            memory = memory * xp.sigmoid(gate(0, x)) + written
            return xp.sigmoid(gate(2, x)) * xp.tanh(memory), memory

        def step(state, x):
            following = ()
            for layer in range(self.depth):
                following += cell(layer, x, *state[2 * layer : 2 * layer + 2])
                x = following[-2]
            return following

        start = tuple(initial[part] for part in range(2 * self.depth))
        top = xp.scan(step, start, over=text[:-1] * ends[0])[2 * self.depth - 2]
        logits = top * ends[1] + ends[2]
        normalizer = xp.log(2 + xp.sum(xp.exp(logits), axis=1, keepdims=True))
        return -xp.mean(text[1:] * (logits - normalizer))


class Kmeans(Program):
    """What Newton's method needs. The Hessian is diagonal, so its product with ones gives it."""

    wants = "outputs"
    clusters, count, dims = 100, 1000, 16

    def draw(self, rng):
        centroids = rng.random((self.clusters, self.dims))
        return {"centroids": centroids}, {"points": rng.random((self.count, self.dims))}

    def function(self, xp, centroids, points):
        def inertia(at):
            lengths = xp.sum(points**2, axis=1)[:, None] + xp.sum(at**2, axis=1)
            return xp.sum(xp.min(lengths - 2 * (points @ xp.transpose(at)), axis=1))

        def slope(at):
            return xp.value_and_grad(inertia, at)[1]

        return xp.value_and_jvp(slope, centroids, xp.ones_like(centroids))


class Ode(Program):
    """Runge-Kutta on a chain. The whole state is summed: the last element alone has no slope."""

    size, steps = 1000, 100

    def draw(self, rng):
        return {"rates": rng.random(self.size)}, {}

    def function(self, xp, rates):
        dt = 2 / self.steps

        def slope(y):
            return rates * xp.concatenate([xp.ones([1]), y[:-1]])

        def step(y):
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return xp.sum(xp.loop(step, xp.zeros([self.size]), times=self.steps))


class Llsq(Program):
    """The squared error of a polynomial that is fitted to the sign function."""

    count, terms = 16392, 128

    def draw(self, rng):
        return {"coefficients": rng.random(self.terms)}, {"grid": np.linspace(-1, 1, self.count)}

    def function(self, xp, coefficients, grid):
        factors = xp.where(xp.arange(self.terms) > 0, grid[:, None], 1.0)
        return xp.sum((xp.sign(grid) - xp.cumprod(factors, axis=1) @ coefficients) ** 2) / 2


class Lse(Program):
    """logsumexp, which GradBench wants spelt out."""

    size = 640_000

    def draw(self, rng):
        return {"x": rng.random(self.size)}, {}

    def function(self, xp, x):
        peak = xp.max(x)
        return peak + xp.log(xp.sum(xp.exp(x - peak)))


class Det(Program):
    """A determinant by minors that shares none, so it has a term for every permutation.

    A loop goes over the columns that the first rows take. The tree of the other rows is summed a
    level at a time, from its leaves.
    """

    size, looped = 11, 3

    def draw(self, rng):
        def orders(count, taken):
            """Each way to take some of `count` columns in turn, followed by those that are left."""
            ways = itertools.permutations(range(count), taken)
            return np.array([[*way, *sorted(set(range(count)) - set(way))] for way in ways])

        rest, columns = self.size - self.looped, orders(self.size, self.looped)
        data = {"columns": columns, "signs": np.linalg.det(np.eye(self.size)[columns])}
        data |= {f"left_{level}": orders(rest, level)[:, level:].copy() for level in range(rest)}
        return {"matrix": rng.normal(size=(self.size, self.size))}, data

    def function(self, xp, matrix, columns, signs, **left):
        top, rest = self.looped, self.size - self.looped

        def subtree(matrix, order):
            shuffled, minors = matrix[:, order], None
            for level in reversed(range(rest)):
                width, terms = rest - level, shuffled[top + level, top:][left[f"left_{level}"]]
                if width > 1:
                    terms = terms * xp.reshape(minors, [-1, width])
                minors = xp.sum(terms * (-1.0) ** np.arange(width), axis=1)
            return xp.prod(xp.diagonal(shuffled)[:top]) * minors[0]

        def step(total, item):
            return total + item[1] * xp.checkpoint(subtree, matrix, item[0])

        return xp.loop(step, xp.zeros([]), over=(columns, signs))


def _argmin(xp, cost, guess, steps):
    """Gradient descent. A step that helps is kept and the next is longer; another is halved."""

    def step(state):
        at, best, slope, rate = state
        moved = at - rate * slope
        value, new_slope = xp.value_and_grad(cost, moved)
        helps = value < best
        return (
            xp.where(helps, moved, at),
            xp.where(helps, value, best),
            xp.where(helps, new_slope, slope),
            xp.where(helps, 1.07 * rate, rate / 2),
        )

    start = guess, xp.full([], np.inf), xp.zeros_like(guess), xp.full([], 1e-5)
    return xp.loop(step, start, times=steps)[0]


class Saddle(Program):
    """The minimum over x of a maximum over y, which differentiates through the inner search."""

    wants = "outputs"
    steps = 150

    def draw(self, rng):
        return {"guess": np.ones(2)}, {}

    def function(self, xp, guess):
        def height(x, y):
            return xp.sum(x**2) - xp.sum(y**2)

        def best_y(x):
            return _argmin(xp, lambda y: -height(x, y), guess, self.steps)

        x = _argmin(xp, lambda x: height(x, best_y(x)), guess, self.steps)
        return [x, best_y(x)]


class Particle(Program):
    """Where to put a charge so that a particle lands at the origin. Its force is a gradient."""

    wants = "outputs"
    steps, flight, dt = 150, 400, 0.1

    def draw(self, rng):
        return {"guess": np.zeros(1)}, {}

    def function(self, xp, guess):
        def squared_miss(control):
            movable = np.array([[0.0, 1], [0, 0]])
            charges = np.array([[10.0, 10], [10, 0]]) - control * movable

            def energy(place):
                return xp.sum(1 / xp.sqrt(xp.sum((place - charges) ** 2, axis=1)))

            def fly(state):
                place, speed = state
                moved = place + self.dt * speed
                pushed = speed - self.dt * xp.value_and_grad(energy, place)[1]
                aloft = moved[1] > 0  # else it waits, just above the ground
                return xp.where(aloft, moved, place), xp.where(aloft, pushed, speed)

            launch = np.array([0.0, 8]), np.array([0.75, 0])
            place, speed = xp.loop(fly, launch, times=self.flight)
            return (place[0] - place[1] / speed[1] * speed[0]) ** 2

        return [_argmin(xp, squared_miss, guess, self.steps)]


PROGRAMS = [Gmm, Ba, Lstm, Kmeans, Ode, Llsq, Lse, Det, Saddle, Particle]
