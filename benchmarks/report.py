"""The figures as Markdown tables, and as JSON."""

import dataclasses
import importlib.metadata
import platform
import statistics
from pathlib import Path

import graphad as ga
from benchmarks.engines import ENGINES, OURS
from benchmarks.processes import cores

# CasADi is a specialist for one workload, and gets a ratio of its own.
_GENERAL_PEERS = ENGINES.keys() - {OURS, "casadi"}


def setting(peers):
    """The hardware and the versions."""
    libraries = dict.fromkeys(["numpy", "llvmlite", *(ENGINES[name].library for name in peers)])
    versions = {"graphad": ga.__version__, "Python": platform.python_version()}
    versions |= {library: importlib.metadata.version(library) for library in libraries}
    system = f"{platform.system()} {platform.machine()}"
    return {"processor": _processor(), "cores": cores(), "system": system, "versions": versions}


def gpu():
    """The card, and the versions of CuPy and of the driver's CUDA."""
    from graphad.backends.cuda import device

    found = device.current()
    runtime = found.cupy.cuda.runtime
    name = runtime.getDeviceProperties(found.id)["name"].decode()
    return f"{name}, CuPy {found.cupy.__version__}, driver for CUDA {runtime.driverGetVersion()}"


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or "an unknown processor"


def ratio(figures, field, peers=_GENERAL_PEERS):
    """The best peer's figure over ours."""
    sound = {name: getattr(found, field) for name, found in figures.items() if not found.failure}
    theirs = [figure for name, figure in sound.items() if name in peers]
    return min(theirs) / sound[OURS] if theirs and OURS in sound else None


def _ratio_cell(figures, field):
    general, casadi = ratio(figures, field), ratio(figures, field, ["casadi"])
    return (f"**{general:.2f}**" if general else "-") + (
        f" (CasADi: {casadi:.2f})" if casadi else ""
    )


def as_json(results, setting):
    workloads = {
        str(workload): {
            "goal": workload.goal,
            "ratios": {f: ratio(figures, f) for f in ("step", "first_gradient", "peak_bytes")},
            "engines": {name: dataclasses.asdict(found) for name, found in figures.items()},
        }
        for workload, figures in results.items()
    }
    return {**setting, "workloads": workloads}


def as_markdown(results, setting):
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    goals = {"Goal": [f"{workload.goal:g}" for workload in results]}
    full_speed = {
        "Full speed, empty cache": _column(results, OURS, "full_speed_cold", _seconds),
        "Full speed, warm cache": _column(results, OURS, "full_speed_warm", _seconds),
        "Of which from the first call": _column(results, OURS, "wait_warm", _seconds),
    }
    return "\n\n".join(
        [
            f"{setting['cores']} cores of {setting['processor']}, {setting['system']}. {versions}.",
            *([f"On {setting['gpu']}. Memory is the host's."] if setting.get("gpu") else []),
            "A ratio is the best figure of PyTorch and JAX over graphad's: above 1, it is ahead.",
            f"### One {'step with Adam' if setting.get('train') else 'loss and gradient'} (median)",
            _table(results, "step", _seconds, goals),
            "### From process start to the first gradient, with empty caches",
            _table(results, "first_gradient", _seconds, full_speed),
            "### Peak resident memory",
            _table(results, "peak_bytes", lambda count: f"{count / 1e6:.0f} MB", {}),
            "\n".join(_notes(results)),
        ]
    ).rstrip()


def _seconds(seconds):
    for scale, unit in ((1e6, "µs"), (1e3, "ms")):
        if round(seconds * scale) < 1000:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def _column(results, engine, field, spell):
    found = (figures.get(engine) for figures in results.values())
    return ["-" if each is None else each.failure or spell(getattr(each, field)) for each in found]


def _table(results, field, spell, extra_columns):
    engines = [name for name in ENGINES if any(name in figures for figures in results.values())]
    ratios = [ratio(figures, field) for figures in results.values()]
    columns = {
        "Workload": [f"`{workload}`" for workload in results],
        **{ENGINES[name].title: _column(results, name, field, spell) for name in engines},
        "Ratio": [_ratio_cell(figures, field) for figures in results.values()],
        **extra_columns,
    }
    rows = [list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if known := list(filter(None, ratios)):
        table += f"\n\nThe geometric mean of the ratios is {statistics.geometric_mean(known):.2f}."
    return table


def _notes(results):
    for workload, figures in results.items():
        for name, found in figures.items():
            if found.failure:
                yield f"- `{workload}`, {ENGINES[name].title}: {found.details}"
