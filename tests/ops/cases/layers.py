"""Layers. Those with parameters meet the module of `torch.nn` that has the same ones."""

from tests.ops.case import BATCH, bools, case, given, ints, layer

SIGNAL = [BATCH, 4, 11]
IMAGE = [BATCH, 4, 7, 9]
TOKENS = [BATCH, 5, 6]
LEVEL = given([[[[1.0, 1.0, 0.0], [1.0, 1.0, 1.0], [0.0, 1.0, 1.0]]]])

CASES = [
    *layer("dense(x, 19)", "Linear(7, 19)", x=[BATCH, 7]),
    case("dense(x, 1, bias=False)", module="Linear(6, 1, bias=False)", x=TOKENS),
    case("dense(x, 3)", module="Linear(1, 3)", x=[1]),
    case(
        "dense(x, 3, weight=w, bias=b)", x=[BATCH, 5], w=[3, 5], b=[3], pytorch="F.linear(x, w, b)"
    ),
    *layer("embedding(i, 5, 19)", "Embedding(5, 19)", i=ints([BATCH, 4], 0, 5)),
    case("embedding(i, 1, 1)", module="Embedding(1, 1)", i=ints([], 0, 1)),
    case("dropout(x, 0.3)", x=[BATCH, 19], pytorch="x"),
    case("dropout(x, 0)", x=[19], training=True, pytorch="x"),
    case("dropout(x, 1)", x=[19], training=True, pytorch="F.dropout(x, 1.0)"),
    case("dropout(x * x, 0.3)", x=[BATCH, 19], training=True, pytorch=None),
    # Attention
    case("attention(q, k, v)", q=[BATCH, 2, 3], k=[BATCH, 5, 3], v=[BATCH, 5, 7]),
    case("attention(x, x, x, heads=2, causal=True)", x=TOKENS),
    case(
        "attention(q, k, v, heads=4, kv_heads=2, scale=0.3, causal=True)",
        q=[BATCH, 9, 8],
        k=[BATCH, 10, 4],
        v=[BATCH, 10, 6],
    ),
    case("attention(x, x, x, heads=2, bias=b)", x=[2, 8, 4], b=[1, 2, 8, 8]),
    case("attention(q, k, k, causal=True)", q=[1, 2, 3], k=[1, 4, 3]),
    case("attention(x, x, x, heads=3, mask=m)", x=TOKENS, m=bools([BATCH, 1, 5]), edge_batches=()),
    case("attention(x, x, x, heads=2, mask=m)", x=[1, 3, 4], m=bools([1, 2, 3, 3])),
    case(
        "attention(x, x, x, causal=True, mask=m)",
        x=[2, 2, 3],
        m=given([[False, True], [True, True]]),
    ),
    # Convolution
    *layer("conv1d(x, 5)", "Conv1d(4, 5, 3)", x=SIGNAL),
    case("conv1d(x, 6, 4, 2, 3, 2, 2)", module="Conv1d(4, 6, 4, 2, 3, 2, 2)", x=SIGNAL),
    case(
        "conv1d(x, 1, 2, padding='same')",
        module="Conv1d(1, 1, 2, padding='same')",
        x=[2, 1, BATCH],
        edge_batches=(1,),
    ),
    *layer("conv2d(x, 5)", "Conv2d(4, 5, 3)", x=IMAGE),
    case("conv2d(x, 19, padding=1)", module="Conv2d(17, 19, 3, padding=1)", x=[2, 17, 6, 7]),
    case("conv2d(x, 3, 1, bias=False)", module="Conv2d(4, 3, 1, bias=False)", x=IMAGE),
    case("conv2d(x, 3, 1, stride=2)", module="Conv2d(4, 3, 1, stride=2)", x=[2, 4, 6, 7]),
    case("conv2d(x, 3, 1, padding=2)", module="Conv2d(2, 3, 1, padding=2)", x=[1, 2, 3, 1]),
    case("conv2d(x, 3, 7, 2, 3)", module="Conv2d(3, 3, 7, 2, 3)", x=[2, 3, 10, 9]),
    case(
        "conv2d(x, 2, [4, 1], padding='same')",
        module="Conv2d(4, 2, (4, 1), padding='same')",
        x=IMAGE,
    ),
    case("conv2d(x, 2, [7, 9], padding='valid')", module="Conv2d(4, 2, (7, 9))", x=IMAGE),
    case(
        "conv2d(x, 2, [2, 3], [3, 1], [0, 2], [1, 2])",
        module="Conv2d(4, 2, (2, 3), (3, 1), (0, 2), (1, 2))",
        x=IMAGE,
    ),
    case("conv2d(x, 3, 3, 1, 'same', 2)", module="Conv2d(4, 3, 3, 1, 'same', 2)", x=IMAGE),
    case("conv2d(x, 3, 3, 2, 'same')", module="Conv2d(4, 3, 3, 2, 1)", x=[2, 4, 6, 7]),
    case("conv2d(x, 6, groups=2)", module="Conv2d(4, 6, 3, groups=2)", x=IMAGE),
    case(
        "conv2d(x, 11, padding=1, groups=11)",
        module="Conv2d(11, 11, 3, padding=1, groups=11)",
        x=[2, 11, 5, 4],
    ),
    case("conv2d(x, 8, stride=2, groups=4)", module="Conv2d(4, 8, 3, 2, groups=4)", x=IMAGE),
    case(
        "conv2d(x, 2, weight=w, bias=False)",
        x=[1, 1, 3, 4],
        w=[2, 1, 3, 3],
        pytorch="F.conv2d(x, w)",
    ),
    *layer("conv_transpose2d(x, 3)", "ConvTranspose2d(4, 3, 3)", x=[BATCH, 4, 3, 5]),
    case(
        "conv_transpose2d(x, 3, 4, 2, 1)",
        module="ConvTranspose2d(2, 3, 4, 2, 1)",
        x=[BATCH, 2, 3, 5],
    ),
    case(
        "conv_transpose2d(x, 2, 1, 3, bias=False)",
        module="ConvTranspose2d(1, 2, 1, 3, bias=False)",
        x=[1, 1, 2, 1],
    ),
    case(
        "conv_transpose2d(x, 6, [3, 2], 2, [1, 0], [1, 2], groups=2, output_padding=[1, 0])",
        module="ConvTranspose2d(4, 6, (3, 2), 2, (1, 0), (1, 0), groups=2, dilation=(1, 2))",
        x=[2, 4, 3, 2],
    ),
    *layer("conv_transpose1d(x, 3)", "ConvTranspose1d(4, 3, 3)", x=[BATCH, 4, 5]),
    case(
        "conv_transpose1d(x, 6, 4, 2, 1, groups=2)",
        module="ConvTranspose1d(4, 6, 4, 2, 1, groups=2)",
        x=SIGNAL,
    ),
    *layer("conv3d(x, 3)", "Conv3d(2, 3, 3)", x=[BATCH, 2, 4, 3, 5]),
    case(
        "conv3d(x, 4, [1, 2, 3], 2, 1, groups=2)",
        module="Conv3d(2, 4, (1, 2, 3), 2, 1, groups=2)",
        x=[2, 2, 3, 4, 5],
    ),
    case("low_rank(w, a, b)", w=[4, 5], a=[2, 5], b=[4, 2], pytorch="w + b @ a"),
    case(
        "dense(x, 4, False, low_rank(w, a, b, 0.5))",
        x=[BATCH, 5],
        w=[4, 5],
        a=[1, 5],
        b=[4, 1],
        pytorch="F.linear(x, w + b @ a / 2)",
    ),
    # Pooling and upsampling
    *(
        each
        for kind in ("max", "avg")
        for each in [
            case(f"{kind}_pool1d(x, 2)", x=SIGNAL),
            case(f"{kind}_pool1d(x, 3, stride=1, padding=1)", x=[2, 1, 5]),
            case(f"{kind}_pool2d(x, 2)", x=IMAGE),
            case(f"{kind}_pool2d(x, 3, stride=2, padding=1)", x=[2, 11, 6, 7]),
            case(f"{kind}_pool2d(x, [1, 2], stride=[2, 3])", x=[1, 2, 5, 7]),
            case(f"{kind}_pool2d(x, [3, 5])", x=[2, 3, 3, 5]),
            case(f"{kind}_pool2d(x, 1)", x=[1, 2, 3, 1]),
        ]
    ),
    case("max_pool2d(x, 2, stride=1)", x=LEVEL, differences=False),
    case("upsample(x)", x=[BATCH, 2, 3, 5]),
    case("upsample(x, 3)", x=[BATCH, 2, 5]),
    case("upsample(x, mode='bilinear')", x=[BATCH, 2, 3, 5]),
    case("upsample(x, (3, 1), mode='bilinear')", x=[1, 2, 3, 2]),
    case("upsample(x, 4, mode='bilinear')", x=[2, 1, 1]),
    case("upsample(x, size=(7, 2))", x=[BATCH, 2, 3, 5]),
    case("upsample(x, size=(7, 2), mode='bilinear')", x=[BATCH, 2, 3, 5]),
    case("upsample(x, size=6, mode='bilinear', align_corners=True)", x=[2, 2, 4]),
    # Recurrent layers
    *(
        each
        for kind in ("lstm", "gru")
        for each in [
            case(f"{kind}(x, 5)", module=f"Recurrent({kind.upper()}Cell(3, 5))", x=[BATCH, 4, 3]),
            case(f"{kind}(x, 1)", module=f"Recurrent({kind.upper()}Cell(1, 1))", x=[1, 1, 1]),
            case(
                f"{kind}(x, 3, reverse=True)",
                module=f"Recurrent({kind.upper()}Cell(2, 3), reverse=True)",
                x=[2, 5, 2],
            ),
        ]
    ),
    # Normalisation
    *layer("batchnorm(x)", "BatchNorm1d(19)", x=[7, 19]),
    *layer(
        "batchnorm(x, momentum=0.3, eps=0.1)",
        "BatchNorm1d(4, 0.1, 0.3)",
        x=SIGNAL,
        edge_batches=(1,),
    ),
    *layer("batchnorm(x)", "BatchNorm2d(4)", x=IMAGE, edge_batches=(1,)),
    case("batchnorm(x)", module="BatchNorm2d(1)", x=[BATCH, 1, 1, 1]),
    *layer("layernorm(x)", "LayerNorm(19)", x=[BATCH, 2, 19]),
    case("layernorm(x, eps=0.1, bias=False)", module="LayerNorm(5, 0.1, bias=False)", x=[5]),
    case("layernorm(x, eps=0.1)", module="LayerNorm(1, 0.1)", x=[3, 1]),
    *layer("groupnorm(x, 2)", "GroupNorm(2, 4)", x=IMAGE),
    case("groupnorm(x, 1, eps=0.1)", module="GroupNorm(1, 7, 0.1)", x=[BATCH, 7]),
    case("groupnorm(x, 4)", module="GroupNorm(4, 4)", x=[2, 4, 11]),
    *layer("rmsnorm(x)", "RMSNorm(19)", x=[BATCH, 2, 19]),
    case("rmsnorm(x, eps=0.1)", module="RMSNorm(5, 0.1)", x=[5]),
]
