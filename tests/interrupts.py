"""Raising KeyboardInterrupt at each of the places where Ctrl-C can: as a function starts, and as a builtin returns."""

import sys
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager

PATIENCE = 120  # seconds, after which a thread counts as hung


@contextmanager
def watched(visit):
    def profile(frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            visit((frame.f_code, frame.f_lasti))

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def points_of(action, most):
    """The first and the last visit to places in the code, spread evenly over the files that `action` runs through."""
    visits = Counter()
    with watched(lambda place: visits.update([place])):
        action()
    by_file = {}
    for place, count in visits.items():
        by_file.setdefault(place[0].co_filename, []).extend((place, visit) for visit in sorted({1, count}))
    ranked = [(n * 0.618 % 1 * len(own) ** 0.5, point) for own in by_file.values() for n, point in enumerate(own, 1)]
    return [point for _, point in sorted(ranked, key=lambda pair: pair[0])[:most]]


def interrupt(action, point):
    """The exception, or None if the point was not reached or Python dropped it there, as it does in a finaliser."""
    visits, dropped = Counter(), []

    def visit(place):
        if place == point[0]:
            visits[place] += 1
            if visits[place] == point[1]:
                raise KeyboardInterrupt

    hook, sys.unraisablehook = sys.unraisablehook, dropped.append
    try:
        with watched(visit):
            action()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.unraisablehook = hook
    in_generator = point[0][0].co_flags & 0x20  # which may be closing
    assert visits[point[0]] < point[1] or dropped or in_generator, f"the interrupt at {point} was lost"
    return None


def on_another_thread(function):
    """There a lock that was left taken is felt, even a reentrant one."""
    outcome = Future()

    def work():
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result(PATIENCE)


def sweep(prepare, most):
    """`prepare()` gives an action to interrupt, and a check of what follows. Returns how often it was interrupted."""
    for step in prepare():  # imports and compilers come first
        step()
    interrupted, points = 0, points_of(prepare()[0], most)
    for number, point in enumerate(points):
        action, check = prepare()
        error = interrupt(action, point)  # its traceback stays alive, as at a prompt
        interrupted += error is not None
        try:
            on_another_thread(check) if number % 2 else check()
        except BaseException as failure:
            failure.add_note(f"after an interrupt at {point}")
            if number % 2:
                failure.add_note(f"or at {points[number - 1]}, after which only this thread ran")
            raise
    return interrupted
