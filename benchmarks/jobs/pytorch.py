"""The jobs' networks in PyTorch, as functions of weights that have graphad's paths."""

import torch
from torch.nn import functional as F


def dense(w, path, x):
    return F.linear(x, w[f"{path}.weight"], w.get(f"{path}.bias"))


def layernorm(w, path, x):
    return F.layer_norm(x, x.shape[-1:], w[f"{path}.weight"], w[f"{path}.bias"])


def conv(w, path, x, function=F.conv2d, **options):
    return function(x, w[f"{path}.weight"], w.get(f"{path}.bias"), **options)


def layers(w, path):
    count = len({name[len(path) :].split(".")[1] for name in w if name.startswith(f"{path}.")})
    return [f"{path}.{i}" for i in range(count)]


def attention(w, path, x, width, **options):
    q, k, v = (dense(w, f"{path}.{n}", x).unflatten(2, (-1, width)).transpose(1, 2) for n in "qkv")
    mixed = F.scaled_dot_product_attention(q, k, v, **options)
    return dense(w, f"{path}.mixed", mixed.transpose(1, 2).flatten(2))


def feed_forward(w, path, x):
    return dense(w, f"{path}.down", F.gelu(dense(w, f"{path}.up", x)))


def encoder(w, tokens, label, head=32):
    x = layernorm(
        w, "norm", F.embedding(tokens, w["embed.weight"]) + w["position"][: tokens.shape[1]]
    )
    for path in layers(w, "layers"):
        mixed = attention(w, path, x, head, attn_mask=(tokens > 0)[:, None, None])
        x = layernorm(w, f"{path}.norm1", x + mixed)
        x = layernorm(w, f"{path}.norm2", x + feed_forward(w, path, x))
    return F.cross_entropy(dense(w, "logits", x[:, 0]), label)


def distilbert(w, tokens, label):
    return encoder(w, tokens, label, head=64)


def transformer(w, tokens, next_tokens):
    x = F.embedding(tokens, w["embed.weight"]) + w["position"]
    for path in layers(w, "layers"):
        x = x + attention(w, path, layernorm(w, f"{path}.norm1", x), 64, is_causal=True)
        x = x + feed_forward(w, path, layernorm(w, f"{path}.norm2", x))
    logits = F.linear(layernorm(w, "norm", x), w["embed.weight"])
    return F.cross_entropy(logits.flatten(0, 1), next_tokens.flatten())


def graph_network(w, x, source, target, label):
    degree = x.new_zeros(len(x)).index_add(0, target, x.new_ones(len(target))).clamp(min=1)
    h = dense(w, "embed", x)
    for path in layers(w, "layers"):
        around = (
            torch.zeros_like(h).index_add(0, target, h.index_select(0, source)) / degree[:, None]
        )
        h = F.relu(dense(w, f"{path}.own", h) + dense(w, f"{path}.others", around))
    return F.cross_entropy(dense(w, "logits", h), label)


def convnext(w, image, label):
    x = image.contiguous(memory_format=torch.channels_last)
    for stage in (f"stage{i}" for i in range(4)):
        x = conv(w, f"{stage}.shrink", x, stride=w[f"{stage}.shrink.weight"].shape[-1])
        x = layernorm(w, f"{stage}.norm", x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        for path in layers(w, f"{stage}.blocks"):
            h = conv(w, f"{path}.spatial", x, padding=3, groups=x.shape[1]).permute(0, 2, 3, 1)
            x = x + feed_forward(w, path, layernorm(w, f"{path}.norm", h)).permute(0, 3, 1, 2)
    return F.cross_entropy(dense(w, "logits", x.mean((2, 3))), label)


def unet(w, image, marks):
    def twice(path, x):
        for i in range(2):
            affine = (w[f"{path}.norm{i}.{name}"] for name in ("weight", "bias"))
            x = conv(w, f"{path}.conv{i}", x, padding=1)
            x = F.relu(F.batch_norm(x, None, None, *affine, training=True))
        return x

    def rise(path, x, skip):
        grown = conv(w, f"{path}.grow", x, F.conv_transpose2d, stride=2)
        return twice(f"{path}.both", torch.cat([skip, grown], 1))

    down0 = twice("down0", image.contiguous(memory_format=torch.channels_last))
    down1 = twice("down1", F.max_pool2d(down0, 2))
    up0 = rise("up0", rise("up1", twice("bottom", F.max_pool2d(down1, 2)), down1), down0)
    return F.binary_cross_entropy_with_logits(conv(w, "logits", up0), marks)


def llama(w, tokens, past, head=64):
    """The logits of the next token, and each layer's keys and values."""

    def norm(path, x):
        return F.rms_norm(x, x.shape[-1:], w[f"{path}.weight"], 1e-5)

    seen = past[0][0].shape[2] if past else 0
    angle = torch.arange(seen, seen + tokens.shape[1])[:, None] * 1e5 ** (
        -torch.arange(0, head, 2) / head
    )
    cos, sin = angle.cos().repeat(1, 2), torch.cat([-angle.sin(), angle.sin()], 1)
    x, present = F.embedding(tokens, w["model.embed_tokens.weight"]), []
    for i in range(sum(name.endswith("q_proj.weight") for name in w)):
        path = f"model.layers.{i}"
        h = norm(f"{path}.input_layernorm", x)
        q, k, v = (
            dense(w, f"{path}.self_attn.{n}_proj", h).unflatten(2, (-1, head)).transpose(1, 2)
            for n in "qkv"
        )
        q, k = (each * cos + each.roll(head // 2, -1) * sin for each in (q, k))
        k, v = (torch.cat([past[i][0], k], 2), torch.cat([past[i][1], v], 2)) if past else (k, v)
        present.append((k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=not past, enable_gqa=True)
        x = x + dense(w, f"{path}.self_attn.o_proj", mixed.transpose(1, 2).flatten(2))
        h = norm(f"{path}.post_attention_layernorm", x)
        h = F.silu(dense(w, f"{path}.mlp.gate_proj", h)) * dense(w, f"{path}.mlp.up_proj", h)
        x = x + dense(w, f"{path}.mlp.down_proj", h)
    return F.linear(norm("model.norm", x[:, -1]), w["model.embed_tokens.weight"]), present
