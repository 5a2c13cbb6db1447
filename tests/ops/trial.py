"""A case built into one graphad model with seeded data, beside what the oracles make of it."""

import functools
import operator
import warnings
import zlib

import numpy as np
import torch

import graphad as ga
import graphad.ops  # fills OPS
from graphad.graph.vertex import OPS
from graphad.ir.sizes import Size, evaluate
from tests.ops.case import BATCH, SAME
from tests.ops.oracles import NUMPY, PYTORCH, Recurrent

PUBLIC_OPS = {name for name, op in OPS.items() if op.is_public}
GRAPHAD = {"inf": np.inf} | {name: getattr(ga, name) for name in PUBLIC_OPS}
RESULT = "result"


def build(case):
    """The inputs by name, and the result, whose line owns the parameters of a layer."""
    inputs = {name: ga.input(name, each.shape, each.dtype) for name, each in case.inputs.items()}
    sizes = {BATCH: Size.named(BATCH)}
    return inputs, eval(case.expression, GRAPHAD | sizes | inputs).named(RESULT)


def _total(terms):
    return functools.reduce(operator.add, terms)


class Trial:
    """The model's outputs are the result and its derivatives up to `order`.

    Reverse mode starts from the input `cotangent`, and forward mode from an input `along_*` for
    each variable. Outputs are named by their modes, outermost first, and a variable: `jvp_vjp_x`.
    """

    def __init__(self, case, backend, dtype, *, order=1, batch=3):
        self.case, self.sizes = case, {BATCH: batch}
        self._random = np.random.default_rng(zlib.crc32(case.expression.encode()))
        inputs, result = build(case)
        plain = ga.Graph([result])
        self._params = {path.removeprefix(f"{RESULT}."): v for path, v in plain.params.items()}
        variables = {name: x for name, x in inputs.items() if x.dtype.kind == "f"}
        variables |= {
            n: result.member(n) for n, v in self._params.items() if v.name in plain.trainable
        }
        self.variables = list(variables) if result.dtype.kind == "f" else []

        self.values = {
            name: self._drawn(each.draw, inputs[name]) for name, each in case.inputs.items()
        }
        self.values |= {name: self._starting_value(name, v) for name, v in self._params.items()}
        self.cotangent = self._normal(result)
        self.directions = {name: self._normal(variables[name]) for name in self.variables}

        derivatives = _derivatives(result, variables, order) if self.variables else {}
        outputs = [result, *(ga.identity(v, name=name) for name, v in derivatives.items())]
        self.model = ga.Model(ga.Graph(outputs, dtype=dtype), backend=backend)

    def shape_of(self, vertex):
        return tuple(evaluate(size, self.sizes) for size in vertex.shape)

    def _drawn(self, draw, vertex):
        array = np.asarray(draw(self._random, self.shape_of(vertex)))
        # Both dtypes and the float64 oracles start from exactly the same numbers.
        return array.astype("float32").astype("float64") if array.dtype.kind == "f" else array

    def _normal(self, vertex):
        return self._drawn(lambda rng, size: rng.normal(size=size), vertex)

    def _starting_value(self, name, vertex):
        # The defaults of 0 and 1 would hide a parameter that is ignored.
        return self._normal(vertex) ** 2 + 0.5 if name == "running_var" else self._normal(vertex)

    def run(self, step=0.0):
        """Every output, at `step` along the directions."""
        moved = {name: self.values[name] + step * v for name, v in self.directions.items()}
        data = self.values | moved | {f"along_{name}": v for name, v in self.directions.items()}
        for name, param in self._params.items():
            self.model.params[param.name] = data.pop(name)
        with warnings.catch_warnings():  # flat ops say that they are, and the oracles check that
            warnings.filterwarnings("ignore", ".*ops that cut the gradient", ga.GraphadWarning)
            given = data | {"cotangent": self.cotangent}
            return self.model.run(given, training=self.case.training, step=0)

    def expected_value(self):
        """From NumPy or SciPy if they have the ops, and else from PyTorch; None if neither has."""
        known = NUMPY | self.sizes | self.values
        if not set(compile(self.case.expression, "<case>", "eval").co_names) <= known.keys():
            return self.case.pytorch and self._pytorch()[0].detach().numpy()
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return np.asarray(eval(self.case.expression, known))

    def expected_gradients(self):
        if self.case.pytorch is None or not self.variables:
            return {}
        result, tensors = self._pytorch()
        if result.requires_grad:
            result.backward(torch.tensor(self.cotangent))
        return {
            name: np.zeros(x.shape) if (x := tensors[name]).grad is None else x.grad.numpy()
            for name in self.variables
        }

    def _pytorch(self):
        case = self.case
        tensors = {
            k: torch.tensor(v, requires_grad=k in self.variables) for k, v in self.values.items()
        }
        # PyTorch warns of empty batches and of uneven padding.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            if case.module is None:
                spelling = case.expression if case.pytorch is SAME else case.pytorch
                return eval(spelling, PYTORCH | self.sizes | tensors), tensors
            module = pytorch_layer(case).train(case.training)
            module.load_state_dict({name: tensors[name] for name in self._params})
            result = module(*(tensors[name] for name in case.inputs))
        return result, tensors | dict(module.named_parameters())


def pytorch_layer(case):
    return eval(case.module, {**vars(torch.nn), "Recurrent": Recurrent}).double()


def _derivatives(result, variables, order):
    cotangent = ga.input("cotangent", result.shape)
    along = {name: ga.input(f"along_{name}", x.shape) for name, x in variables.items()}

    def forward(y):
        return _total(ga.jvp(y, x, along[name]) for name, x in variables.items())

    def reverse(y, prefix):
        return {f"{prefix}_{name}": ga.vjp(y, x, cotangent) for name, x in variables.items()}

    found = reverse(result, "vjp")
    if order == 1:
        return found
    tangent = forward(result)
    slope = _total(ga.sum(found[f"vjp_{name}"] * along[name]) for name in variables)
    return {
        **found,
        "jvp": tangent,
        "jvp_jvp": forward(tangent),
        **reverse(tangent, "vjp_jvp"),
        **{f"jvp_{name}": forward(gradient) for name, gradient in found.items()},
        **{f"vjp_vjp_{name}": ga.grad(slope, x) for name, x in variables.items()},
    }
