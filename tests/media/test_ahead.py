import itertools
import sys
import threading
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.media.ahead import WriteBehind, read_ahead


@given(st.lists(st.none() | st.integers()), st.integers(1, 4), st.booleans())
def test_both_keep_every_item_in_order(items, depth, pause):
    written = []
    with WriteBehind(written.append, depth) as behind:
        for item in read_ahead(iter(items), depth, unless=lambda item: pause and item is None):
            behind.put(item)
    assert written == items


def test_reading_runs_ahead_by_its_depth_and_closes_an_abandoned_source():
    made, full, closed = [], threading.Event(), threading.Event()

    def source():
        try:
            for number in itertools.count():
                made.append(number)
                if number == 3:
                    full.set()
                yield number
        finally:
            closed.set()

    items = read_ahead(source(), 3)
    assert next(items) == 0
    assert full.wait(30)
    items.close()
    assert closed.wait(30)
    assert made == [0, 1, 2, 3]


def test_nothing_is_read_ahead_of_a_live_item():
    clock = [0]
    items = read_ahead((clock[0] for _ in range(200)), 3, unless=lambda _: True)
    for tick, item in enumerate(items):
        assert item == tick
        clock[0] += 1


def test_a_reading_error_comes_after_the_items_before_it():
    items = read_ahead((6 // n for n in (3, 2, 0, 1)), 4)
    assert [next(items), next(items)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_a_writing_error_reaches_the_caller_and_stops_the_writing():
    written = []
    with pytest.raises(ZeroDivisionError), WriteBehind(lambda n: written.append(6 // n), 2) as behind:
        for n in (3, 0, 2, 1, 1, 1):
            behind.put(n)
    assert written == [2]


def test_an_interrupt_still_writes_what_was_handed_over():
    written = []
    with pytest.raises(KeyboardInterrupt), WriteBehind(written.append, 4) as behind:
        behind.put(1)
        behind.put(2)
        raise KeyboardInterrupt
    assert written == [1, 2]


def test_ctrl_c_at_any_moment_leaves_nothing_to_wait_for():
    def interrupted(moment, ended):
        calls = itertools.count()

        def interrupt(frame, event, _):  # Python looks for a signal as a C function returns.
            if event == "c_return" and "weakref" not in frame.f_code.co_filename and next(calls) == moment:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt), WriteBehind(id, 2) as behind, closing(read_ahead(range(4), 2)) as items:
            next(items)
            sys.setprofile(interrupt)
            for item in items:
                behind.put(item)
        sys.setprofile(None)
        ended.set()

    for moment in range(60):
        threading.Thread(target=interrupted, args=(moment, ended := threading.Event()), daemon=True).start()
        assert ended.wait(30), moment
