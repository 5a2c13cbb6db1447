"""Losses and metrics. Each gives the mean."""

from __future__ import annotations

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.graph.site import site
from graphad.ir.leaves import iota
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.indexing import in_range
from graphad.ir.primitives.reductions import average, restore, total
from graphad.ir.sizes import product
from graphad.ops.activations import log_sigmoid, log_softmax
from graphad.ops.checks import integers, laid_out, same_shape
from graphad.ops.reductions import any_, argmax
from graphad.ops.special import xlogy
from graphad.ops.vocabulary import summed_in_blocks

_SLACK = 0.02  # by which probabilities that were rounded for a table may miss a sum of 1


def _residual(prediction: Node, target: Node, name: str) -> Node:
    same_shape(prediction, target, name)
    difference = p.as_float(prediction - target)
    return p.absolute(difference) if difference.dtype.is_complex else difference


@op
def mse(prediction: Node, target: Node) -> Node:
    """The mean squared difference."""
    return average(p.square(_residual(prediction, target, "mse")))


@op
def mae(prediction: Node, target: Node) -> Node:
    """The mean absolute difference."""
    return average(p.absolute(_residual(prediction, target, "mae")))


@op
def huber(prediction: Node, target: Node, delta: float = 1.0) -> Node:
    """Half the squared difference up to `delta`, and linear beyond."""
    if not delta > 0:
        raise OpError(f"has delta={delta}, which must be positive")
    residual = _residual(prediction, target, "huber")
    size = p.absolute(residual)
    return average(p.where(size < delta, 0.5 * p.square(residual), delta * (size - 0.5 * delta)))


def _require_labels(logits: Node, labels: Node, name: str) -> None:
    laid_out(logits, "..., classes", name)
    if labels.shape != logits.shape[:-1]:
        raise OpError(
            f"gives {name} logits of shape {logits.shape} and labels of shape {labels.shape}",
            f"Classes go on the last axis, so the labels need the shape {logits.shape[:-1]}.",
        )
    integers(labels, "its labels")


@op
def cross_entropy(logits: Node, target: Node) -> Node:
    """The mean cross-entropy of logits, which have their classes on the last axis.

    `target` holds integer labels or probabilities. Probabilities must sum to 1 along that axis, or
    to 0 in a row that should add nothing to the loss.
    """
    if target.is_float and target.shape == logits.shape and logits.ndim:
        terms = _weighted(_distributions(target), log_softmax(logits))
    else:
        _require_labels(logits, target, "cross_entropy")
        labels = in_range(target, low=0, end=logits.shape[-1], noun="label")
        if found := summed_in_blocks(logits, labels, lambda *both: total(_picked(*both))):
            return -found / product(labels.shape)
        terms = _picked(logits, labels)
    return -average(total(terms, [logits.ndim - 1]))


def _picked(logits: Node, labels: Node) -> Node:
    """The log probabilities of the labels, among zeros."""
    is_label = p.equal(restore(labels, logits.shape, [labels.ndim]), iota(length=logits.shape[-1]))
    return p.where(is_label, log_softmax(logits), 0)


def _distributions(target: Node) -> Node:
    if not site().checks_values or site().is_checked:  # differences move one element at a time
        return target
    sums = total(target, [target.ndim - 1])
    is_wrong = (p.absolute(sums - 1) > _SLACK) & ~p.equal(sums, 0)
    return unless(is_wrong, target, sums, _no_distribution)


def _no_distribution(value: float) -> OpError:
    return OpError(
        f"gives cross_entropy probabilities that sum to {value:.4g} on the last axis, and not to 1",
        "Classes go on the last axis: move them there with moveaxis. "
        "For weights or counts, write -mean(sum(target * log_softmax(logits), axis=-1)).",
    )


def _weighted(probability: Node, logarithm: Node) -> Node:
    """The product, in which an impossible class counts for nothing even if it is masked by -inf."""
    masked = p.equal(probability, 0) & p.equal(logarithm, float("-inf"))
    return probability * p.where(masked, 0, logarithm)


@op
def bce_with_logits(logits: Node, target: Node) -> Node:
    """The binary cross-entropy of `sigmoid(logits)`, without overflow."""
    same_shape(logits, target, "bce_with_logits")
    yes, no = log_sigmoid(logits), log_sigmoid(-logits)
    return -average(_weighted(target, yes) + _weighted(1 - target, no))


@op
def kl_div(log_prediction: Node, target: Node) -> Node:
    """The mean over all elements of `target * (log(target) - log_prediction)`, as in PyTorch."""
    same_shape(log_prediction, target, "kl_div")
    return average(xlogy(target, target) - _weighted(target, log_prediction))


@op
def accuracy(logits: Node, labels: Node) -> Node:
    """The fraction of rows whose argmax is the label. A row with a NaN counts as wrong."""
    _require_labels(logits, labels, "accuracy")
    labels = in_range(labels, low=0, end=logits.shape[-1], noun="label")
    return average(p.equal(argmax(logits, -1), labels) & ~any_(p.is_nan(logits), -1))
