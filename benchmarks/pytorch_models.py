"""The specs as PyTorch modules, whose `forward` gives the loss.

Attributes are named so that `state_dict()` has graphad's parameter paths.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn


class MlpSmall(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(32, 32) for _ in range(5)))

    def forward(self, x):
        return self.layers(x).sum()


class MlpWide(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(784, 1024)
        self.logits = nn.Linear(1024, 10)

    def forward(self, pixels, digit):
        return F.cross_entropy(self.logits(F.relu(self.hidden(pixels))), digit)


class MlpOdd(nn.Module):
    def __init__(self):
        super().__init__()
        widths = [(13, 37), (37, 101), (101, 53), (53, 37)]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in widths)
        self.prediction = nn.Linear(37, 3)

    def forward(self, x, target):
        for layer in self.hidden:
            x = F.silu(layer(x))
        return F.mse_loss(self.prediction(x), target)


class Burgers(nn.Module):
    viscosity = 0.003183

    def __init__(self):
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(width, 32) for width in (2, 32, 32, 32))
        self.u = nn.Linear(32, 1)

    def forward(self, t, x):
        t, x = t.detach().requires_grad_(), x.detach().requires_grad_()
        h = torch.cat([t, x], 1)
        for layer in self.hidden:
            h = torch.tanh(layer(h))
        u = -torch.sin(math.pi * x) + t * (1 - x**2) * self.u(h)
        u_t, u_x = torch.autograd.grad(u.sum(), (t, x), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        return ((u_t + u * u_x - self.viscosity * u_xx) ** 2).mean()


class Mixture(nn.Module):
    def __init__(self, components=25, dims=20):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(components))
        self.means = nn.Parameter(torch.zeros(components, dims))
        self.log_diagonal = nn.Parameter(torch.zeros(components, dims))
        self.lower = nn.Parameter(torch.zeros(components, dims, dims))

    def forward(self, points):
        centred = points[:, None, :] - self.means
        sheared = torch.einsum("kij,nkj->nki", self.lower.tril(-1), centred)
        whitened = self.log_diagonal.exp() * centred + sheared
        scores = self.logits.log_softmax(0) + self.log_diagonal.sum(1) - 0.5 * (whitened**2).sum(2)
        return -scores.logsumexp(1).mean()


class PredatorPrey(nn.Module):
    dt = 0.01

    def __init__(self):
        super().__init__()
        self.rates = nn.Parameter(torch.zeros(4))
        self.register_buffer("start", torch.zeros(2))

    def slope(self, u):
        (prey, predators), (a, b, c, d) = u.unbind(), self.rates.unbind()
        meetings = prey * predators
        return torch.stack([a * prey - b * meetings, d * meetings - c * predators])

    def rk4(self, u):
        k1 = self.slope(u)
        k2 = self.slope(u + self.dt / 2 * k1)
        k3 = self.slope(u + self.dt / 2 * k2)
        k4 = self.slope(u + self.dt * k3)
        return u + self.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def forward(self, observed):
        path = [self.start]
        for _ in range(len(observed)):
            path.append(self.rk4(path[-1]))
        return F.mse_loss(torch.stack(path[1:]), observed)

    def compile(self):
        """Only one step: torch.compile would unroll all thousand."""
        self.rk4 = torch.compile(self.rk4)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(24, 96, batch_first=True)
        self.prediction = nn.Linear(96, 1)

    def forward(self, signal, target):
        return F.mse_loss(self.prediction(self.gru(signal)[0]), target)


class TransformerLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.mixed = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        h = self.norm1(x)
        q, k, v = (
            projection(h).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projection in (self.q, self.k, self.v)
        )
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mixed(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, vocab=512, context=128, width=256, heads=4, depth=4):
        super().__init__()
        self.position = nn.Parameter(torch.zeros(context, width))
        self.embed = nn.Embedding(vocab, width)
        self.layers = nn.Sequential(*(TransformerLayer(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens, next_tokens):
        h = self.norm(self.layers(self.embed(tokens) + self.position))
        return F.cross_entropy(F.linear(h, self.embed.weight).flatten(0, 1), next_tokens.flatten())


class ForkCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.v1 = nn.Conv2d(3, 8, 5, padding="same")
        self.v2 = nn.BatchNorm2d(8)
        self.v4a1 = nn.BatchNorm2d(8)
        self.v4a2 = nn.Conv2d(8, 8, (1, 7), padding="same")
        self.v4b1 = nn.Conv2d(8, 8, 3, padding="same")
        self.v4b2 = nn.BatchNorm2d(8)
        self.v4b3 = nn.Conv2d(8, 256, (7, 3), padding="same")
        self.v4c1 = nn.Conv2d(8, 8, 3, padding="same")
        self.v4c2 = nn.BatchNorm2d(8)
        self.v4c3 = nn.Conv2d(8, 16, (1, 7), padding="same")
        self.v4c4 = nn.BatchNorm2d(16)
        self.v7 = nn.Conv2d(280, 32, 3, padding="same")
        self.v8 = nn.BatchNorm2d(32)
        self.v9 = nn.Conv2d(32, 512, (5, 3), padding="same")
        self.v10 = nn.BatchNorm2d(512)
        self.v11 = nn.Conv2d(512, 512, 2, stride=2)

    def forward(self, image):
        x = F.avg_pool2d(F.selu(self.v2(self.v1(image))), 2)
        a = F.selu(self.v4a2(F.relu(self.v4a1(x))))
        b = self.v4b3(self.v4b2(F.relu(self.v4b1(x))))
        c = F.relu(self.v4c4(F.relu(self.v4c3(self.v4c2(F.relu(self.v4c1(x)))))))
        x = F.max_pool2d(torch.cat([a, b, c], 1), 2)
        x = F.selu(self.v9(F.selu(self.v8(self.v7(x)))))
        return F.relu(self.v11(self.v10(x))).sum()


class BasicBlock(nn.Module):
    def __init__(self, channels, filters, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(filters)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(filters)
        self.downsample = nn.Identity()
        if stride != 1:
            shortcut = nn.Conv2d(channels, filters, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(filters))

    def forward(self, x):
        h = F.relu(self.bn1(self.conv1(x)), inplace=True)
        return F.relu(self.bn2(self.conv2(h)) + self.downsample(x), inplace=True)


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(BasicBlock(64, 64), BasicBlock(64, 64))
        self.layer2 = nn.Sequential(BasicBlock(64, 128, 2), BasicBlock(128, 128))
        self.layer3 = nn.Sequential(BasicBlock(128, 256, 2), BasicBlock(256, 256))
        self.layer4 = nn.Sequential(BasicBlock(256, 512, 2), BasicBlock(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, image, label):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(image)), inplace=True), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return F.cross_entropy(self.fc(x.mean((2, 3))), label)


class Unit(nn.Module):
    def __init__(self, channels, filters, kernel=3):
        super().__init__()
        self.conv = nn.Conv2d(channels, filters, kernel, padding="same")
        self.norm = nn.BatchNorm2d(filters)

    def forward(self, x):
        return self.norm(self.conv(x))


class Residual(nn.Module):
    def __init__(self, filters):
        super().__init__()
        self.first, self.second = Unit(filters, filters), Unit(filters, filters)

    def forward(self, x):
        return F.relu(x + self.second(F.relu(self.first(x), inplace=True)), inplace=True)


class AlphaZero(nn.Module):
    decay = 1e-4

    def __init__(self, filters=128, depth=5, head=32):
        super().__init__()
        self.stem = Unit(3, filters)
        self.tower = nn.Sequential(*(Residual(filters) for _ in range(depth)))
        self.moves = nn.ModuleList([Unit(filters, head, 1), nn.Linear(head * 42, 7)])
        self.value = nn.ModuleList(
            [Unit(filters, head, 1), nn.Linear(head * 42, filters), nn.Linear(filters, 1)]
        )

    def forward(self, board, legal, visits, outcome):
        x = self.tower(F.relu(self.stem(board), inplace=True))
        moves = self.moves[1](F.relu(self.moves[0](x)).flatten(1)).softmax(1)
        hidden = F.relu(self.value[1](F.relu(self.value[0](x)).flatten(1)))
        value = torch.tanh(self.value[2](hidden))
        legal_mass = (moves * legal).sum(1, keepdim=True)
        policy = moves * legal / (legal_mass + 1e-7)
        surprise = -(visits * torch.log(policy + 1e-7)).sum(1).mean()
        kernels = [m.weight for m in self.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        penalty = sum(kernel.square().sum() for kernel in kernels)
        return (
            surprise + F.mse_loss(value, outcome) + (1 - legal_mass).mean() + self.decay * penalty
        )


class Separable(nn.Module):
    def __init__(self, channels, filters, stride=1, dilation=1):
        super().__init__()
        self.depthwise = nn.Conv2d(
            channels, channels, 3, stride, dilation, dilation, groups=channels, bias=False
        )
        self.norm1 = nn.BatchNorm2d(channels)
        self.pointwise = nn.Conv2d(channels, filters, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(filters)

    def forward(self, x):
        x = F.relu(self.norm1(self.depthwise(x)), inplace=True)
        return F.relu(self.norm2(self.pointwise(x)), inplace=True)


class SeparableCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 24, 3, 2, 1)
        self.body = nn.Sequential(
            Separable(24, 48),
            Separable(48, 96, stride=2),
            Separable(96, 96, dilation=2),
            Separable(96, 96, dilation=4),
        )
        self.context = nn.Conv2d(96, 48, 3, padding=3, dilation=3)
        self.logits = nn.Linear(48, 10)

    def forward(self, image, label):
        x = F.relu(self.context(self.body(F.relu(self.stem(image)))))
        return F.cross_entropy(self.logits(x.mean((2, 3))), label)


MODELS = {
    "alphazero": AlphaZero,
    "burgers": Burgers,
    "fork_cnn": ForkCnn,
    "mixture": Mixture,
    "mlp_odd": MlpOdd,
    "mlp_small": MlpSmall,
    "mlp_wide": MlpWide,
    "predator_prey": PredatorPrey,
    "recurrent": Recurrent,
    "resnet18": ResNet18,
    "separable_cnn": SeparableCnn,
    "transformer": Transformer,
}


def with_weights(spec, weights):
    """The spec's module in the dtype of the weights, which must be exactly those that it has."""
    state = {path: torch.from_numpy(values) for path, values in weights.items()}
    module = MODELS[spec]().to(next(iter(state.values())).dtype)
    module.load_state_dict(state)
    return module
