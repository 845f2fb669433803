"""Prometheus metrics. A stream's are read from the database, so every server reports the same."""

import functools
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from alphainvest.errors import AlphaInvestError, DatabaseError, StorageError
from alphainvest.stream import open_stream
from alphainvest.stream.events import Tally
from alphainvest.stream.overview import Overview, overviews
from alphainvest_storage.database import Database

MAX_LEVELS_A_SCRAPE = 50

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""Names the folder in which a server's processes add up their latencies."""

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class Metrics(Collector):
    """One server's latencies, and every stream's counts."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = CollectorRegistry()
        self._next_levels = _NextLevels(database)
        shared = SHARED_FOLDER in os.environ
        if shared:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        latency = Histogram(
            "alphainvest_request_seconds",
            "The time to answer a request.",
            ["route", "status"],
            registry=None if shared else self._registry,
            buckets=_BUCKETS,
        )
        self._series = functools.cache(latency.labels)
        self._registry.register(self)

    def observe(self, route: str, status: int, seconds: float) -> None:
        """Count one request."""
        self._series(route, status).observe(seconds)

    def text(self) -> bytes:
        """All metrics in Prometheus's text format."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """The streams' metrics. Without a database there are none, but the scrape succeeds."""
        try:
            streams = list(overviews(self._database))
            next_levels = self._next_levels.of(streams)
            up = 1
        except StorageError:
            streams = []
            next_levels = {}
            up = 0
        yield GaugeMetricFamily("alphainvest_database_up", "Whether the database answers.", up)
        decisions = CounterMetricFamily(
            "alphainvest_decisions", "Tests that have ended.", labels=["stream", "outcome"]
        )
        retractions = CounterMetricFamily(
            "alphainvest_retractions", "Discoveries that were taken back.", labels=["stream"]
        )
        wealth = _gauge("wealth", "The free wealth.")
        running = _gauge("open_tests", "Tests that have started and not ended.")
        next_level = _gauge("next_level", "The level that a test with no context would get.")
        for stream in streams:
            for outcome, count in _outcomes(stream.tally).items():
                decisions.add_metric([stream.name, outcome], count)
            retractions.add_metric([stream.name], stream.tally.retracted)
            wealth.add_metric([stream.name], stream.wealth)
            running.add_metric([stream.name], stream.tally.running)
        for name, level in next_levels.items():
            next_level.add_metric([name], level)
        yield from (decisions, retractions, wealth, running, next_level)


class _NextLevel(NamedTuple):
    """A stream's next level, when its log ended at `hash`."""

    hash: bytes
    level: float | None


class _NextLevels:
    """A next level takes the stream's rule and model, so a scrape works out only so many."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._known: dict[str, _NextLevel] = {}  # in the order in which they were worked out

    def of(self, streams: list[Overview]) -> dict[str, float]:
        """The levels that are known, after the most outdated have been worked out again."""
        now = {stream.name: stream.hash for stream in streams}
        with self._lock:
            known = self._known = {name: it for name, it in self._known.items() if name in now}
            unseen = [name for name in now if name not in known]
            moved = [name for name, it in known.items() if it.hash != now[name]]
            for name in (unseen + moved)[:MAX_LEVELS_A_SCRAPE]:
                level = self._work_out(name)
                known.pop(name, None)
                known[name] = _NextLevel(now[name], level)
            return {name: it.level for name, it in known.items() if it.level is not None}

    def _work_out(self, name: str) -> float | None:
        try:
            return open_stream(name, self._database, create=False).status().next_level
        except DatabaseError:
            raise
        except AlphaInvestError:  # such as a rule that this release lacks
            return None


def _gauge(name: str, meaning: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"alphainvest_{name}", meaning, labels=["stream"])


def _outcomes(tally: Tally) -> dict[str, int]:
    """The tests by how they first ended. A counter may not fall, so retractions are left in."""
    finished = tally.tests - tally.running - tally.abandoned - tally.cancelled
    discoveries = tally.discoveries + tally.retracted
    return {
        "discovery": discoveries,
        "no_discovery": finished - discoveries,
        "abandoned": tally.abandoned,
        "cancelled": tally.cancelled,
        "invalid": tally.invalid,
    }
