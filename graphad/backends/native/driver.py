"""The machine code that walks a table of steps, and shares their chunks with worker threads.

Threads never meet at a barrier. The caller publishes a step's chunks and claims from the front;
workers that happen to be awake claim from the back, which also keeps each near the memory that it
touched in the step before. The caller waits only for chunks that somebody has begun.
"""

from __future__ import annotations

from collections.abc import Callable

from graphad.backends.native.code import ALARM, FAILURE, INT, POINTER, VOID, Code, Type, Value
from graphad.backends.native.jit import Target

# Words of a pool, a cache line apart. TICKETS holds the unclaimed range, as front << 32 | back.
TICKETS, DONE, JOB, TAKEN, WORKERS, CLOCK, SEATS = 0, 8, 16, 24, 32, 33, 40
CALLER_SEAT = DONE + 1
SEAT_WORDS = 8  # whether a thread is asleep, the lock that it sleeps on, and room for the time
STEP_WORDS = 4  # its function, its arguments, its chunks and about how many cycles it takes

_PAUSE_CYCLES = 500_000_000  # after which Python gets a chance to handle signals
_WORKER_NANOSECONDS = 200_000  # of spinning, after which a worker sleeps
_CALLER_NANOSECONDS = 500_000  # after which the worker has probably lost its core, and needs ours
_SPINS = 64  # between two looks at the clock
_FOREVER = 2**62
_I32 = Type("i32")


def _read(pool: Value, word: int) -> Value:
    return pool.code.emit(INT, f"load atomic i64, {pool.plus(8 * word)} seq_cst, align 8")


def _update(how: str, place: Value, operand: Value | int) -> Value:
    return place.code.emit(INT, f"atomicrmw {how} {place}, {place.code.like(operand, INT)} seq_cst")


def _define_spin(code: Code, name: str, target: Target, is_over: Callable[[Value], Value]) -> None:
    """`(pool, seat, nanoseconds)`: spins until the wait is over, or gives 1 after that long."""
    with (
        code.function(name, POINTER, POINTER, INT) as (pool, seat, patience),
        code.loop(0, _FOREVER, 1, [code.like(0, INT)]) as rounds,
    ):
        with code.loop(0, _SPINS):
            with code.when(is_over(pool)):
                code.leave(0)
            if target.triple.startswith("x86"):
                code.call(VOID, "llvm.x86.sse2.pause")
        # Python's clock returns the time before version 3.13, and since then stores it.
        now = code.call(INT, pool[CLOCK].as_pointer(), seat.plus(16))
        now += seat[2]
        rounds.state = [rounds.index.equals(0).select(now, rounds.state[0])]
        with code.when(now - rounds.state[0] > patience):
            code.leave(1)


def _sleep(seat: Value) -> None:
    code = seat.code
    code.call(_I32, "PyThread_acquire_lock", seat[1].as_pointer(), code.like(1, _I32))


def _wake(seat: Value) -> None:
    """Whoever clears the mark releases the lock, so each sleep has one release."""
    code = seat.code
    with code.when(_read(seat, 0).differs(0)), code.when(_update("xchg", seat, 0).differs(0)):
        code.call(VOID, "PyThread_release_lock", seat[1].as_pointer())


def _define_work(code: Code, *, from_front: bool) -> None:
    """Runs chunks until none is left. A job is read only after a claim, which keeps it current."""
    with code.function("work", POINTER, POINTER) as (pool, scratch), code.loop(0, _FOREVER):
        tickets = _read(pool, TICKETS)
        front, back = tickets >> 32, tickets & 0xFFFFFFFF
        with code.when(front >= back):
            code.leave(0)
        claimed = tickets + (1 << 32 if from_front else -1)
        pair = code.emit(VOID, f"cmpxchg {pool}, {tickets}, {claimed} seq_cst seq_cst")
        with code.when(code.emit(Type("i1"), f"extractvalue {{i64, i1}} {pair.name}, 1")):
            function, words, slots = (pool[JOB + i].as_pointer() for i in range(3))
            code.call(INT, function, words, slots, front if from_front else back - 1, scratch)
            _update("add", pool.plus(8 * DONE), 1)
            if not from_front:
                _wake(pool.plus(8 * CALLER_SEAT))


def worker(target: Target) -> str:
    """`(pool, seat, scratch)`, which never returns."""

    def has_work(pool: Value) -> Value:
        tickets = _read(pool, TICKETS)
        return (tickets >> 32) < (tickets & 0xFFFFFFFF)

    code = Code()
    _define_work(code, from_front=False)
    _define_spin(code, "idle", target, has_work)
    with (
        code.function("entry", POINTER, POINTER, POINTER) as (pool, seat, scratch),
        code.loop(0, _FOREVER),
    ):
        is_tired = code.call(INT, "idle", pool, seat, code.like(_WORKER_NANOSECONDS, INT))
        with code.when(is_tired.differs(0)):
            _update("xchg", seat, 1)
            _sleep(seat)
        code.call(INT, "work", pool, scratch)
    return code.text()


def _define_share(code: Code, target: Target) -> None:
    """DONE counts up to 0. A sleeping caller is woken, as a timed nap can last milliseconds."""
    _define_spin(code, "await", target, lambda pool: _read(pool, DONE).equals(0))
    with code.function("share", POINTER, POINTER, POINTER, POINTER) as (pool, step, slots, scratch):
        pool[JOB], pool[JOB + 1], pool[JOB + 2] = (
            step[0],
            step[1],
            slots.converted("ptrtoint", "i64"),
        )
        pool[DONE] = 0 - step[2]
        _update("xchg", pool, step[2])
        with code.loop(0, pool[WORKERS].at_most(step[2] - 1)) as each:
            _wake(pool.plus((SEATS + each.index * SEAT_WORDS) * 8))
        code.call(INT, "work", pool, scratch)
        seat, patience = pool.plus(8 * CALLER_SEAT), code.like(_CALLER_NANOSECONDS, INT)
        with code.loop(0, _FOREVER):
            with code.when(code.call(INT, "await", pool, seat, patience).equals(0)):
                code.leave(0)
            _update("xchg", seat, 1)
            with code.when(_read(pool, DONE).equals(0)):  # before a worker could see the mark
                _wake(seat)
            _sleep(seat)


def caller(target: Target, is_stepwise: bool = False) -> str:
    """`(frame, first)`: runs from a step to the end or to one that calls out, and gives its number.

    For a pause, it gives the complement of the number to go on with.

    A frame is the steps, their count, the slots, the scratch memory, and the pool or 0. Stepwise,
    it runs one step, and gives the number of the next or -1.
    """
    code = Code()
    _define_work(code, from_front=True)
    _define_share(code, target)
    with code.function("walk", POINTER, INT, POINTER) as (frame, first, pool):
        steps, count, slots, scratch = (
            frame[0].as_pointer(),
            frame[1],
            *(frame[i].as_pointer() for i in (2, 3)),
        )
        has_pool = pool.converted("ptrtoint", "i64").differs(0)
        with code.loop(0, _FOREVER, 1, [first, code.like(0, INT)]) as loop:
            number, cycles = loop.state
            with code.when(number >= count):
                code.leave(count)
            step = steps.plus(number * (8 * STEP_WORDS))
            is_shared = has_pool & (step[2] > 1)
            with code.when(is_shared):
                code.call(INT, "share", pool, step, slots, scratch)
            with code.loop(0, is_shared.select(0, step[2]), 1, [code.like(0, INT)]) as chunk:
                arguments = step[1].as_pointer(), slots, chunk.index, scratch
                chunk.state = [code.call(INT, step[0].as_pointer(), *arguments)]
            (answer,) = chunk.state
            with code.when((answer < 0) | (slots[ALARM] | slots[FAILURE]).differs(0)):
                code.leave(-1 if is_stepwise else number)
            loop.state = [(answer > 0).select(answer, number + 1), cycles + step[3]]
            if is_stepwise:
                code.leave(loop.state[0])
            with code.when(loop.state[1] > _PAUSE_CYCLES):
                code.leave(~loop.state[0])
    with code.function("entry", POINTER, INT) as (frame, first):
        with code.when(frame[4].differs(0)):
            # One caller at a time has the workers; any other runs alone.
            taken = frame[4].as_pointer().plus(8 * TAKEN)
            with code.when(_update("xchg", taken, 1).equals(0)):
                stop = code.call(INT, "walk", frame, first, frame[4].as_pointer())
                _update("xchg", taken, 0)
                code.leave(stop)
        code.leave(code.call(INT, "walk", frame, first, Value(code, POINTER, "null")))
    return code.text()
