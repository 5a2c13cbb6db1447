"""Seconds from a spec's text to its first gradient, for very deep graphs."""

import copy
import pickle
import time

import graphad as ga

_HEAD = "dtype: float64\nparams: {w: 0.5}\nvertices:\n"


def chain_spec(count):
    lines = [f"  v{i}: sin({f'v{i - 1}' if i else 'w'})\n" for i in range(count)]
    return f"{_HEAD}{''.join(lines)}loss: v{count - 1}\n"


def ladder_spec(count):
    rung = "  left{i}: sin({x}) / 2\n  right{i}: {x} / 2\n  v{i}: left{i} + right{i}\n"
    lines = [rung.format(i=i, x=f"v{i - 1}" if i else "w") for i in range(count)]
    return f"{_HEAD}{''.join(lines)}loss: v{count - 1}\n"


def main():
    print("| Graph | Load and first gradient | Print, copy and pickle |\n| --- | --- | --- |")
    for name, text in (
        ("A ladder of 300 diamonds", ladder_spec(300)),
        ("A chain of 10,000 vertices", chain_spec(10_000)),
        ("A chain of 100,000 vertices", chain_spec(100_000)),
    ):
        start = time.perf_counter()
        model = ga.loads(text)
        model.value_and_grad()
        middle = time.perf_counter()
        repr(pickle.loads(pickle.dumps(copy.deepcopy(model))))
        print(f"| {name} | {middle - start:.2f} s | {time.perf_counter() - middle:.2f} s |")


if __name__ == "__main__":
    main()
