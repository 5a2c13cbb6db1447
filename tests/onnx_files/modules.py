"""Small PyTorch models of each kind, and their files from both exporters."""

import warnings

import torch
from torch import nn


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(8))
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)
        self.norm = nn.GroupNorm(2, 8)
        self.up = nn.ConvTranspose2d(8, 4, 4, 2, 1)
        self.head = nn.Linear(4, 5)
        nn.init.normal_(self.stem[2].running_mean)
        nn.init.uniform_(self.stem[2].running_var, 0.5, 2)

    def forward(self, x):
        x = self.pool(self.stem(x))
        x = x + nn.functional.silu(self.norm(self.depthwise(x)))
        x = nn.functional.interpolate(self.up(x), scale_factor=2, mode="bilinear")
        x = nn.functional.avg_pool2d(x, 2).tanh()
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 6, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 4, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        states, (last, memory) = self.lstm(x)
        return self.head(self.gru(states)[0][:, -1] + (last[1] * memory[0])[:, :4])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.position = nn.Parameter(torch.randn(16, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True)
        self.qkv = nn.Linear(8, 24)
        self.head = nn.Linear(8, 3)

    def forward(self, ids):
        batch, time = ids.shape
        x = self.embed(ids) + self.position[:time]
        q, k, v = (t.view(batch, time, 2, 4).transpose(1, 2) for t in self.qkv(x).split(8, 2))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.head(self.layer(x + mixed.transpose(1, 2).reshape(batch, time, 8)))


class Segmenter(nn.Module):
    """Its height and width are dynamic."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Hardswish(), nn.MaxPool2d(2))
        self.head = nn.Conv2d(10, 4, 1)

    def forward(self, x):
        resized, low = nn.functional.interpolate, self.down(x)
        up = resized(low, scale_factor=2, mode="bilinear", align_corners=True)
        up = nn.functional.pad(up, [0, x.shape[3] - up.shape[3], 0, x.shape[2] - up.shape[2]])
        wide = resized(
            resized(x, scale_factor=1.5, mode="bilinear"), size=x.shape[2:], mode="bicubic"
        )
        return nn.functional.pixel_shuffle(self.head(torch.cat([up, wide, x], 1)), 2)


class Fresh(nn.Module):
    """As a model starts: with equal weights that are not tied, tied ones, and constants."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.first, self.second, self.twice = (nn.Linear(8, 8) for _ in range(3))
        nn.init.zeros_(self.first.bias)
        self.second.load_state_dict(self.first.state_dict())
        bare = nn.LayerNorm(8, elementwise_affine=False)
        groups = nn.GroupNorm(2, 6), nn.Tanh(), nn.GroupNorm(3, 6)
        self.norms = nn.Sequential(
            nn.LayerNorm(8), nn.BatchNorm1d(6), *groups, bare, nn.LayerNorm(8)
        )
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("table", torch.randn(16, 8))
        self.register_buffer("mask", torch.ones(16, 8).tril())

    def forward(self, ids):
        time = ids.shape[1]
        x = self.first(self.embed(ids) + self.table[:time]).masked_fill(self.mask[:time] == 0, 0.5)
        x = self.second(self.norms(x) * torch.linspace(1, 2, 8)) * self.gain
        return self.head(self.twice(self.twice(x).tanh() * 0.5))


class Made(nn.Module):
    """Runs `call(self, x)`. A plain tensor among its parts is a buffer."""

    def __init__(self, call, **parts):
        super().__init__()
        self.call = call
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x):
        return self.call(self, x)


def perceptron():
    layers = nn.Linear(5, 7), nn.GELU(), nn.LayerNorm(7), nn.Dropout(), nn.Linear(7, 3)
    return nn.Sequential(*layers, nn.LogSoftmax(1))


# The module, and its input for a batch size.
KINDS = {
    "perceptron": (perceptron, lambda batch: torch.randn(batch, 5)),
    "convolutional": (Convolutional, lambda batch: torch.randn(batch, 3, 8, 10)),
    "segmenter": (Segmenter, lambda batch: torch.randn(batch, 3, 5 + batch, 13 - batch)),
    "recurrent": (Recurrent, lambda batch: torch.randn(batch, 4, 5)),
    "transformer": (Transformer, lambda batch: torch.randint(11, (batch, 6))),
}


def exported(kind, path, dynamo):
    """The module, once it is written to `path` with a dynamic batch."""
    torch.manual_seed(0)
    make, sample = KINDS[kind]
    module = make().eval()
    with torch.no_grad():
        for param in module.parameters():  # so that each can be found by its value
            param += 0.1 * torch.randn_like(param)
    sizes = {0: "batch"} | ({2: "height", 3: "width"} if make is Segmenter else {})
    export(module, sample(3), path, dynamo, sizes)
    return module


def export(module, sample, path, dynamo, sizes, **options):
    axes = {"dynamic_shapes": [sizes]} if dynamo else {"dynamic_axes": {"x": sizes}}
    names = {"input_names": ["x"], "output_names": ["y"], **options}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (sample,), path, dynamo=dynamo, verbose=False, **names, **axes)
