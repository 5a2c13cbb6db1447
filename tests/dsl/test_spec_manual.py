"""The specs in the manual load."""

import re

from spec_helpers import SPECS, load, round_trip


def test_examples():
    manual = (SPECS.parent / "docs" / "language.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        round_trip(load(example))
