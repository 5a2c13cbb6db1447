"""Reductions and losses."""

from math import nan

from tests.ops.case import BATCH, bools, case, given, ints, normal, positive, uniform

CUBE = [BATCH, 5, 11]
TIES = given([[1.0, 3.0, 3.0, 1.0], [2.0, 2.0, 2.0, 2.0]])
GAPS = given([[1.0, nan, 3.0], [nan, nan, -2.0]])
LABELS = ints([BATCH], 0, 7)


def over_axes(name, *, x=CUBE):
    """The last axis, a middle one, two that are apart, and all."""
    return [
        case(f"{name}(x, axis=-1)", x=x),
        case(f"{name}(x, axis=1, keepdims=True)", x=x, edge_batches=()),
        case(f"{name}(x, axis=(0, 2))", x=x, edge_batches=(1,)),
        case(f"{name}(x)", x=x, edge_batches=()),
    ]


CASES = [
    *(each for name in ("sum", "mean", "max", "min") for each in over_axes(name)),
    *(each for name in ("var", "std", "norm", "logsumexp") for each in over_axes(name)),
    *(each for name in ("prod", "median", "ptp") for each in over_axes(name, x=[BATCH, 3, 4])),
    case("prod(x, axis=1)", x=given([[2.0, 0.0, 3.0], [0.0, 0.0, 5.0]])),
    case("prod(x, axis=0)", x=[BATCH, 5]),
    case("prod(x)", x=ints([5], 1, 5)),
    case(
        "median(x, axis=1)", x=given([[1.0, nan, 3.0], [4, 2, 3]]), pytorch=None, differences=False
    ),
    case("nansum(x, axis=1)", x=GAPS),
    case("nanmean(x, axis=1, keepdims=True)", x=GAPS),
    case("count_nonzero(x, axis=0)", x=ints([BATCH, 19], -1, 2)),
    *(
        each
        for name in ("cumsum", "cumprod", "sort", "argsort")
        for each in [
            case(f"{name}(x, axis=-1)", x=[BATCH, 7]),
            case(f"{name}(x, axis=0)", x=[BATCH, 1, 3]),
            case(f"{name}(x, axis=None)", x=[2, 3], pytorch=f"{name}(x.ravel(), axis=0)"),
            case(f"{name}(x, axis=0)", x=given([3, -1, 2, 5])),
        ]
    ),
    case("cumprod(x, axis=0)", x=given([2.0, 0.0, 3.0, 0.0, 1.0])),
    case("sum(x, axis=0)", x=[BATCH, 19]),
    case("sum(x, keepdims=True)", x=[3, 1, 5]),
    case("sum(x, axis=())", x=[3, 2], pytorch="x"),
    case("sum(x)", x=[]),
    case("sum(x)", x=[4099]),
    case("sum(x, axis=0)", x=[1031, 3]),
    case("sum(x, axis=1)", x=ints([BATCH, 19])),
    case("sum(x, axis=0)", x=bools([BATCH, 19])),
    case("mean(x, axis=0)", x=[BATCH, 5]),
    case("mean(x, axis=1)", x=ints([2, 7])),
    case("mean(x)", x=bools([19])),
    case("max(x, axis=1)", x=TIES, differences=False),
    case("min(x, axis=1)", x=TIES, differences=False),
    case("max(x, axis=1)", x=[3, 1]),
    case("max(x, axis=1)", x=ints([3, 19], -30, -1)),
    case("min(x, axis=0)", x=ints([3, 19], 1, 30)),
    case("max(x, axis=0)", x=bools([2, 19])),
    case("var(x, axis=1, ddof=1)", x=[BATCH, 7]),
    case("var(x, axis=0)", x=[BATCH, 7], edge_batches=(1,)),
    case("var(x)", x=ints([7])),
    case("std(x, axis=0, ddof=1)", x=[BATCH, 7], edge_batches=()),
    case("std(x, axis=1)", x=ints([2, 7])),
    *(case(f"norm(x, ord={p}, axis=1)", x=[BATCH, 7]) for p in (0, 1, 2, 3)),
    case("norm(x, ord=inf, axis=1)", x=[BATCH, 7]),
    case("norm(x, ord=-inf)", x=[7]),
    case("norm(x, ord=inf, axis=1)", x=[2, 0], pytorch="x.sum(1)"),
    case("norm(x, ord=-1)", x=positive([7])),
    case("norm(x, ord=0.5)", x=positive([7])),
    case("norm(x, axis=1)", x=[2, 0]),
    case("logsumexp(x, axis=1)", x=normal([3, 7], std=300)),
    case("logsumexp(x, axis=1)", x=[3, 1]),
    case("logsumexp(x, axis=1)", x=[3, 0], differences=False),
    case("any(x, axis=0)", x=bools([BATCH, 19])),
    case("any(x, axis=1, keepdims=True)", x=given([[0.0, 0.0], [0.0, -0.5], [nan, 0.0]])),
    case("any(x)", x=given([1, -1])),
    case("all(x, axis=0)", x=bools([BATCH, 19])),
    case("all(x, axis=(1, 2))", x=ints([7, 1, 2], 0, 3)),
    *(
        each
        for name in ("argmax", "argmin")
        for each in [
            case(f"{name}(x, axis=-1)", x=CUBE),
            case(f"{name}(x, axis=0, keepdims=True)", x=CUBE, edge_batches=(1,)),
            case(f"{name}(x)", x=ints(CUBE), edge_batches=()),
            case(f"{name}(x, keepdims=True)", x=bools([2, 3])),
            case(f"{name}(x, axis=1)", x=TIES),
            case(f"{name}(x)", x=given([1.0, nan, 3.0, nan])),
        ]
    ),
    # Losses
    case("mse(x, y)", x=[BATCH, 7], y=[BATCH, 7]),
    case("mse(x, y)", x=[], y=[]),
    case("mse(x, y)", x=[7], y=ints([7]), pytorch="mse(x, y.double())"),
    case("mae(x, y)", x=[BATCH, 7], y=[BATCH, 7]),
    case("huber(x, y)", x=[BATCH, 7], y=[BATCH, 7]),
    case("huber(x, y, delta=0.3)", x=[19], y=[19]),
    case("cross_entropy(x, y)", x=normal([BATCH, 7], std=3), y=LABELS),
    case("cross_entropy(x, y)", x=[BATCH, 5, 19], y=ints([BATCH, 5], 0, 19)),
    case("cross_entropy(x, y)", x=[7], y=ints([], 0, 7)),
    case("cross_entropy(x, y)", x=[3, 1], y=ints([3], 0, 1)),
    case("cross_entropy(x, softmax(y))", x=[BATCH, 7], y=[BATCH, 7]),
    case("bce_with_logits(x, y)", x=normal([BATCH, 7], std=9), y=uniform([BATCH, 7], 0, 1)),
    case("bce_with_logits(x, y)", x=[7], y=bools([7]), pytorch="bce_with_logits(x, y.double())"),
    case(
        "cross_entropy(x, y, [1.0, 3.0, 0.5], 0.1, ignore_index=1)",
        x=[4, 3],
        y=given([2, 1, 0, 2]),
        pytorch="F.cross_entropy(x, y, x.new([1, 3, 0.5]), ignore_index=1, label_smoothing=0.1)",
    ),
    case(
        "cross_entropy(x, y, ignore_index=-100)",
        x=[3, 4],
        y=given([2, -100, 0]),
        pytorch="F.cross_entropy(x, y)",
    ),
    case(
        "cross_entropy(x, y, axis=1, reduction='none')",
        x=[BATCH, 3, 5],
        y=ints([BATCH, 5], 0, 3),
        pytorch="F.cross_entropy(x, y, reduction='none')",
    ),
    case(
        "cross_entropy(x, softmax(y), [1.0, 3.0], 0.2, reduction='sum')",
        x=[BATCH, 2],
        y=[BATCH, 2],
        pytorch="F.cross_entropy(x, softmax(y), x.new([1, 3]), label_smoothing=0.2) * len(x)",
        edge_batches=(1,),
    ),
    case(
        "bce_with_logits(x, y, [1.0, 3.0], [0.5, 2.0])",
        x=[BATCH, 2],
        y=uniform([BATCH, 2], 0, 1),
        pytorch="bce_with_logits(x, y, x.new([1, 3]), pos_weight=x.new([0.5, 2]))",
    ),
    case("mse(x, y, weight=w)", x=[3, 2], y=[3, 2], w=uniform([3, 2], 0.5, 2)),
    case("huber(x, y, weight=w, reduction='sum')", x=[3, 2], y=[3, 2], w=uniform([3, 2], 0.5, 2)),
    case("mae(x, y, reduction=None)", x=[BATCH, 2], y=[BATCH, 2], pytorch="abs(x - y)"),
    case("mse(x, y, weight=0)", x=[3], y=[3], pytorch="0 * (x + y).sum()"),
    case("ensure(x, x < 100)", x=[BATCH, 2], pytorch="x"),
    case("kl_div(log_softmax(x), y)", x=[BATCH, 7], y=uniform([BATCH, 7], 0.1, 1)),
    case("accuracy(x, y)", x=[BATCH, 9, 3], y=ints([BATCH, 9], 0, 3), pytorch="0 * x.sum()"),
    case("accuracy(x, y)", x=TIES, y=given([2, 0]), pytorch="0 * x.sum()", differences=False),
]
