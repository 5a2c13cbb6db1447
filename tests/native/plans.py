"""What native code makes of a graph's gradient."""

import graphad as ga
from graphad.backends.native.kernels import Abilities
from graphad.backends.planning.planner import plan
from graphad.model import computations
from graphad.model.jit import Jitted


def program_of(graph, shapes=()):
    computation = computations.value_and_gradients(graph, None, None, ())
    jitted = Jitted(graph, computation, ga.Model(graph).params, training=False, backend="native")
    return jitted.simplify(shapes).program


def steps_of(graph):
    return plan(program_of(graph), Abilities()).steps
