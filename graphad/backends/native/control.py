"""The steps that steer a plan. Their state is in its slots, so a plan can leave and resume."""

from __future__ import annotations

from graphad.backends.native.code import CALL_OUT, Code, Type, step_function
from graphad.backends.native.jit import Target


def leave(target: Target) -> str:
    code = Code()
    with step_function(code):
        code.leave(CALL_OUT)
    return code.text()


def iterate(target: Target) -> str:
    """Stands before and after a loop's body: moves the cursors to the next item, or ends the loop.

    Arguments: the counter's slot, 0 before the body or 1 after it, where the number of iterations
    is, the most of them, whether they go backwards, the first step of the body and the first after
    the loop, the number of cursors; and for each of those its slot, its sequence and its stride.
    """
    code = Code()
    with step_function(code) as (args, _, _):
        counter, goes_on = args.several(2)
        length = args.array()[0].at_most(args.word())
        reverse, body, after, count = args.several(4)
        time = (args.slots[counter] + 1) * goes_on
        with code.when(time >= length):
            code.leave(after)
        args.slots[counter] = time
        place = reverse.differs(0).select(length - 1 - time, time)
        with code.loop(9, 9 + count * 4, 4) as each:
            slot, base, offset, stride = (args.words[each.index + i] for i in range(4))
            args.slots[slot] = args.slots[base] + offset + place * stride
        code.leave(body)
    return code.text()


def skip(target: Target) -> str:
    """Arguments: a boolean, and the step to go to if it is false."""
    code = Code()
    with step_function(code) as (args, _, _):
        code.leave(args.array().load(Type("i1")).select(0, args.word()))
    return code.text()
