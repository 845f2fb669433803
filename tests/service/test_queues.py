"""Tests that share a commit get the answers that they would get alone."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest.service import queues

UNSET = dict.fromkeys(("e_value", "context", "group", "lag", "prior_weight", "penalty_weight"))
CALLS = st.fixed_dictionaries(
    {"id": st.integers(0, 30), "p_value": st.sampled_from([1e-9, 1e-3, 0.3, 0.9, 0.5, 2.0])},
    optional={
        "group": st.sampled_from([None, None, "g"]),
        "lag": st.sampled_from([None] * 9 + [1]),
    },
)


@given(st.lists(st.lists(CALLS, min_size=1, max_size=4), max_size=4))
def test_a_bundle_is_the_same_as_its_tests_one_by_one(bundles):
    def alone(call):
        try:
            return single.test(**call)
        except ai.AlphaInvestError as error:
            return error

    with ai.open_stream("s", "sqlite://") as single, ai.open_stream("s", "sqlite://") as bundled:
        for calls in bundles:
            answers = bundled.test_each([UNSET | call for call in calls])
            assert list(map(repr, answers)) == [repr(alone(call)) for call in calls]
        assert bundled.status() == single.status()
        bundled.verify()


def queue_behind_a_slow_call(queue, calls, slow=lambda: None):
    """The results of calls that all arrive while the queue is busy."""

    async def run():
        free = threading.Event()
        first = queue.run(lambda: free.wait() and slow())
        results = asyncio.gather(first, *calls, return_exceptions=True)
        await asyncio.sleep(0)
        free.set()
        return await results

    return asyncio.run(run())[1:]


def test_writes_that_wait_share_a_commit_and_keep_their_own_errors():
    queue, sizes, count = queues.WorkQueue(1, 60), [], queues.MAX_BUNDLE + 4

    def commit(prepared):
        sizes.append(len(prepared))
        return prepared

    calls = [queue.run_together(lambda n=n: 1 / n, commit) for n in range(count)]
    failed, *answers = queue_behind_a_slow_call(queue, calls)
    assert isinstance(failed, ZeroDivisionError)
    assert answers == [1 / n for n in range(1, count)]
    assert sizes == [queues.MAX_BUNDLE - 1, 4]


def test_a_queue_does_not_wait_again_for_a_database_that_has_just_failed():
    def gone():
        raise ai.StorageError("gone")

    queue = queues.WorkQueue(1, 60)
    calls = [queue.run(pytest.fail), *(queue.run_together(pytest.fail, list) for _ in range(2))]
    assert list(map(str, queue_behind_a_slow_call(queue, calls, gone))) == ["gone"] * 3
    assert asyncio.run(queue.run(lambda: "back")) == "back"


def test_a_call_that_has_waited_too_long_is_not_begun(monkeypatch):
    queue, clock = queues.WorkQueue(1, 60), SimpleNamespace(monotonic=lambda: 1.0)
    monkeypatch.setattr(queues, "time", clock)

    def take_long():
        clock.monotonic = lambda: 62.0

    (late,) = queue_behind_a_slow_call(queue, [queue.run(pytest.fail)], take_long)
    assert "too busy" in str(late)
