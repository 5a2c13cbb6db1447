"""Losses and metrics. Their `weight` and `reduction` are PyTorch's, and the default is the mean."""

from __future__ import annotations

from typing import Literal, TypeAlias

from graphad.errors import OpError
from graphad.graph.op import op, op_with
from graphad.graph.site import site
from graphad.ir.leaves import iota
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.indexing import gather, in_range
from graphad.ir.primitives.reductions import average, restore, total
from graphad.ir.sizes import product
from graphad.ops.activations import log_sigmoid, log_softmax
from graphad.ops.checks import integers, laid_out, one_axis, same_shape
from graphad.ops.reductions import any_, argmax
from graphad.ops.special import xlogy
from graphad.ops.vocabulary import summed_in_blocks

_SLACK = 0.02  # by which probabilities that were rounded for a table may miss a sum of 1


Reduction: TypeAlias = Literal["mean", "sum", "none"]
loss = op_with(is_layer=False)  # its weight is no parameter


def _reduced(terms: Node, reduction: str, counts: Node | None = None) -> Node:
    """A mean divides by the sum of the `counts`, if there are any."""
    if reduction == "mean":
        return average(terms) if counts is None else total(terms) / _or_one(total(counts))
    return total(terms) if reduction == "sum" else terms


def _or_one(count: Node) -> Node:
    """A batch in which nothing counts has a loss of 0."""
    return p.where(p.equal(count, 0), 1, count)


def _spread(weight: Node, terms: Node, name: str = "weight") -> Node:
    if views.common_shape([weight.shape, terms.shape]) != terms.shape:
        raise OpError(f"has a {name} of shape {weight.shape} for terms of shape {terms.shape}")
    return views.broadcast(p.cast(weight, dtype=terms.dtype), terms.shape)


def _scaled(terms: Node, weight: Node | None) -> Node:
    return terms * _spread(weight, terms) if weight else terms


def _residual(prediction: Node, target: Node, name: str) -> Node:
    same_shape(prediction, target, name)
    difference = p.as_float(prediction - target)
    return p.absolute(difference) if difference.dtype.is_complex else difference


@loss
def mse(
    prediction: Node, target: Node, weight: Node | None = None, reduction: Reduction = "mean"
) -> Node:
    """The squared difference. The mean divides by the sum of `weight`, which broadcasts."""
    terms = p.square(_residual(prediction, target, "mse"))
    return _reduced(_scaled(terms, weight), reduction, weight and _spread(weight, terms))


@loss
def mae(
    prediction: Node, target: Node, weight: Node | None = None, reduction: Reduction = "mean"
) -> Node:
    """The absolute difference, weighted as in `mse`."""
    terms = p.absolute(_residual(prediction, target, "mae"))
    return _reduced(_scaled(terms, weight), reduction, weight and _spread(weight, terms))


@loss
def huber(
    prediction: Node,
    target: Node,
    delta: float = 1.0,
    weight: Node | None = None,
    reduction: Reduction = "mean",
) -> Node:
    """Half the squared difference up to `delta`, and linear beyond. `weight` multiplies that."""
    if not delta > 0:
        raise OpError(f"has delta={delta}, which must be positive")
    residual = _residual(prediction, target, "huber")
    size = p.absolute(residual)
    terms = p.where(size < delta, 0.5 * p.square(residual), delta * (size - 0.5 * delta))
    return _reduced(_scaled(terms, weight), reduction)


def _classes_last(x: Node, axis: int) -> Node:
    return views.move_axis(x, one_axis(axis, x.shape), -1) if x.ndim else x


def _counted(labels: Node, logits: Node, ignore_index: int | None) -> tuple[Node, Node | None]:
    """The labels, with -1 for those that are ignored, and whether each counts if some may not."""
    counts = None if ignore_index is None else ~p.equal(labels, ignore_index)
    known = p.where(counts, labels, 0) if counts else labels
    known = in_range(known, low=0, end=logits.shape[-1], noun="label")
    return p.where(counts, known, -1) if counts else known, counts


def _require_labels(logits: Node, labels: Node, name: str) -> None:
    laid_out(logits, "..., classes", name)
    if labels.shape != logits.shape[:-1]:
        raise OpError(
            f"gives {name} logits of shape {logits.shape} and labels of shape {labels.shape}",
            f"The labels need the shape {logits.shape[:-1]}, or give the classes' `axis`.",
        )
    integers(labels, "its labels")


@loss
def cross_entropy(
    logits: Node,
    target: Node,
    weight: Node | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    axis: int = -1,
    reduction: Reduction = "mean",
) -> Node:
    """The cross-entropy of logits, which have their classes along `axis`.

    `target` holds integer labels or probabilities. Probabilities must sum to 1 along that axis, or
    to 0 in a row that should add nothing to the loss. `weight` has a number for each class. A label
    that equals `ignore_index` does not count.
    """
    is_soft = target.is_float and target.shape == logits.shape and logits.ndim
    logits, last = _classes_last(logits, axis), [logits.ndim - 1]
    if not 0 <= label_smoothing <= 1:
        raise OpError(f"has label_smoothing={label_smoothing}, which must be from 0 to 1")
    if weight and weight.shape != logits.shape[-1:]:
        raise OpError(
            f"has a weight of shape {weight.shape} for logits of shape {logits.shape}",
            "Give one number for each class.",
        )
    counts = None
    if is_soft:
        if ignore_index is not None:
            raise OpError("has an ignore_index, but probabilities as its target")
        shares = _distributions(_classes_last(target, axis))
        terms, rows = _weighted(shares, log_softmax(logits)), total(shares, last) > 0
    else:
        _require_labels(logits, target, "cross_entropy")
        labels, counts = _counted(target, logits, ignore_index)
        is_plain = not (weight or label_smoothing or reduction == "none")
        if is_plain and (found := summed_in_blocks(logits, labels, lambda *x: total(_picked(*x)))):
            count = counts and _or_one(total(p.cast(counts, dtype=found.dtype)))
            return -found / (count or product(labels.shape)) if reduction == "mean" else -found
        terms, rows = _picked(logits, labels), labels >= 0
        counts = counts and p.cast(counts, dtype=terms.dtype)
        if weight:
            counts = p.where(
                rows, gather(p.cast(weight, dtype=terms.dtype), p.maximum(labels, 0)), 0
            )
    if label_smoothing:
        even = p.where(restore(rows, logits.shape, last), log_softmax(logits), 0) / logits.shape[-1]
        terms = (1 - label_smoothing) * terms + label_smoothing * even
    return -_reduced(total(_scaled(terms, weight), last), reduction, counts)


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
        "If the classes are on another axis, give it as `axis`. "
        "For weights or counts, write -mean(sum(target * log_softmax(logits), axis=-1)).",
    )


def _weighted(probability: Node, logarithm: Node) -> Node:
    """The product, in which an impossible class counts for nothing even if it is masked by -inf."""
    masked = p.equal(probability, 0) & p.equal(logarithm, float("-inf"))
    return probability * p.where(masked, 0, logarithm)


@loss
def bce_with_logits(
    logits: Node,
    target: Node,
    weight: Node | None = None,
    pos_weight: Node | None = None,
    reduction: Reduction = "mean",
) -> Node:
    """The binary cross-entropy of `sigmoid(logits)`, without overflow.

    `weight` multiplies each term, and `pos_weight` the part of it that is for a target of 1.
    """
    same_shape(logits, target, "bce_with_logits")
    yes, no = _weighted(target, log_sigmoid(logits)), _weighted(1 - target, log_sigmoid(-logits))
    yes = yes * _spread(pos_weight, yes, "pos_weight") if pos_weight else yes
    return -_reduced(_scaled(yes + no, weight), reduction)


@loss
def kl_div(
    log_prediction: Node,
    target: Node,
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean",
) -> Node:
    """`target * (log(target) - log_prediction)`. `batchmean` divides the sum by the rows."""
    same_shape(log_prediction, target, "kl_div")
    terms = xlogy(target, target) - _weighted(target, log_prediction)
    if reduction == "batchmean":
        return total(terms) / product(terms.shape[:1])
    return _reduced(terms, reduction)


@op
def accuracy(logits: Node, labels: Node, ignore_index: int | None = None, axis: int = -1) -> Node:
    """The fraction of rows whose argmax is the label. A row with a NaN counts as wrong."""
    _require_labels(logits := _classes_last(logits, axis), labels, "accuracy")
    labels, counts = _counted(labels, logits, ignore_index)
    is_right = p.equal(argmax(logits, -1), labels) & ~any_(p.is_nan(logits), -1)
    return _reduced(p.as_float(is_right), "mean", counts and p.as_float(counts))
