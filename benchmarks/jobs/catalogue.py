"""The jobs. An engine's `step(number)` returns a function that gives figures to compare."""

import functools

import numpy as np

from benchmarks.workloads import spec_file

WARM_UP = 4  # steps, on other data than the timed ones


class Gradients:
    """A loss and its gradient for each of `steps` batches, which `draw(rng, number)` makes."""

    def __init__(self, spec, steps, goal, draw, network=None, **vars):
        self.spec, self.steps, self.goal, self.draw, self.vars = spec, steps, goal, draw, vars
        self.network = network or spec

    def model(self, **options):
        import graphad as ga

        return ga.load(spec_file(self.spec), vars=self.vars, **options)

    def weights(self):
        model = self.model(backend="numpy")
        return dict(model.params), model.graph.trainable

    def batches(self):
        return [self.draw(np.random.default_rng(i), i) for i in range(WARM_UP + self.steps)]

    def on_graphad(self, weights, trainable):
        model, batches = self.model(params=weights), self.batches()
        weights.clear()

        def step(number):
            loss, gradients = model.value_and_grad(batches[number], training=True)
            return lambda: _figures(loss, gradients.values())

        return step

    def on_pytorch(self, weights, trainable, compiles):
        import torch

        from benchmarks.jobs import pytorch

        network = getattr(pytorch, self.network)
        network = torch.compile(network) if compiles else network
        params = {path: torch.from_numpy(weights[path]).requires_grad_() for path in trainable}
        batches = [{k: torch.from_numpy(x) for k, x in each.items()} for each in self.batches()]

        def step(number):
            loss = network(params, **batches[number])
            gradients = torch.autograd.grad(loss, list(params.values()))
            return lambda: _figures(loss.item(), (each.numpy() for each in gradients))

        return step


def _figures(loss, gradients):
    return [float(loss), float(np.linalg.norm([np.linalg.norm(each) for each in gradients]))]


class Generation(Gradients):
    """Greedy decoding. A prompt starts again after the warm-up, and counts towards the time."""

    def _decoder(self, forward, empty):
        state = {}

        def step(number):
            if number in (0, WARM_UP):
                state.update(tokens=np.arange(1, 9)[None] + number, past=empty)
            scores, past = forward(**state)
            state.update(tokens=scores.argmax(1)[None], past=past)
            return lambda: [float(np.linalg.norm(scores))]

        return step

    def on_graphad(self, weights, trainable):
        model = self.model(params=weights)
        weights.clear()
        _, depth, _, width = model.graph["past"].shape
        empty = np.zeros((1, depth, 0, width), "float32")
        return self._decoder(lambda **data: model.run(data).values(), empty)

    def on_pytorch(self, weights, trainable, compiles):
        import torch

        from benchmarks.jobs.pytorch import llama

        params = {path: torch.from_numpy(array) for path, array in weights.items()}
        later = torch.compile(llama) if compiles else llama

        @torch.inference_mode()
        def forward(tokens, past):
            scores, present = (later if past else llama)(params, torch.from_numpy(tokens), past)
            return scores.numpy(), present

        return self._decoder(forward, [])


class Editing(Gradients):
    """A layer grows by 8 filters before each gradient. For PyTorch that is written out."""

    def on_graphad(self, weights, trainable):
        import graphad as ga

        state, batches = [self.model(params=weights)], self.batches()

        def step(number):
            width = len(state[0].params[f"{GROWN}.weight"]) + 8
            state[0] = ga.edit.resize(state[0], GROWN, width)
            loss, _ = state[0].value_and_grad(batches[number], training=True)
            return lambda: [float(loss)]

        return step

    def on_pytorch(self, weights, trainable, compiles):
        import torch

        from benchmarks.pytorch_models import with_weights

        module, batches = with_weights(self.spec, weights), self.batches()
        network = torch.compile(module) if compiles else module
        grown, reader = map(module.get_submodule, (GROWN, READER))

        def grow(layer, name, axis, place, scale):
            old = getattr(layer, name).detach()
            before, after = old.tensor_split([place], axis)
            more = scale * torch.randn_like(old.narrow(axis, 0, 8))
            setattr(layer, name, torch.nn.Parameter(torch.cat([before, more, after], axis)))

        def step(number):
            width = len(grown.bias)
            grow(grown, "weight", 0, width, 0.05)
            grow(grown, "bias", 0, width, 0)
            grow(reader, "weight", 1, 8 + width, 0)
            loss = network(**{k: torch.from_numpy(x) for k, x in batches[number].items()})
            torch.autograd.grad(loss, list(module.parameters()))
            return lambda: [loss.item()]

        return step


GROWN, READER = "v4b3", "v7"  # which reads its channels after 8 others


def _sentences(batch, shortest, vocab, rng, number):
    time = shortest + number * 37 % 54  # each of the lengths once, in no order
    lengths = np.append(rng.integers(time // 2, time, batch - 1), time)
    tokens = rng.integers(1, vocab, (batch, time)) * (np.arange(time) < lengths[:, None])
    return {"tokens": tokens, "label": rng.integers(0, 2, batch)}


def _a_graph(rng, number):
    nodes = rng.integers(200, 1000)
    source, target = rng.integers(0, nodes, (2, rng.integers(4 * nodes, 8 * nodes)))
    x, label = rng.normal(size=(nodes, 16)).astype("float32"), rng.integers(0, 7, nodes)
    return {"x": x, "source": source, "target": target, "label": label}


def _text(batch, length, rng, number):
    return dict(
        zip(("tokens", "next_tokens"), rng.integers(0, 512, (2, batch, length)), strict=True)
    )


def _images(batch, side, rng, number, target="label"):
    image = rng.normal(size=(batch, 3, side, side)).astype("float32")
    marks = (image[:, :1] > 0).astype("float32")
    targets = {"marks": marks, "label": rng.integers(0, 10, batch)}
    return {"image": image} | ({target: targets[target]} if target else {})


partial = functools.partial
JOBS = {
    "encoder": Gradients("encoder", 50, 1.3, partial(_sentences, 8, 20, 1000)),
    "distilbert": Gradients(
        "encoder",
        50,
        1.3,
        partial(_sentences, 2, 12, 30522),
        "distilbert",
        vocab=30522,
        width=768,
        heads=12,
        depth=6,
    ),
    "graph_network": Gradients("graph_network", 200, 2, _a_graph),
    "generation": Generation("llama", 64, 1.5, None),
    "transformer": Gradients("transformer", 10, 1.35, partial(_text, 8, 128)),
    "transformer_2048": Gradients("transformer", 5, 1.5, partial(_text, 1, 2048), context=2048),
    "convnext": Gradients("convnext", 10, 1.4, partial(_images, 8, 128)),
    "unet": Gradients("unet", 10, 1.4, partial(_images, 4, 96, target="marks")),
    "edit": Editing("fork_cnn", 10, 1, partial(_images, 32, 32, target=None)),
}
