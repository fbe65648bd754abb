"""What the matrix schedules' models share. Times are in cycles of one core; the rates fit an H100."""

from collections.abc import Sequence

from ricci.schedules.access import ceil_ratio
from ricci.schedules.capabilities import MatrixUnits
from ricci.schedules.matrix.pipeline import SUBGROUP, Feed
from ricci.schedules.matrix.units import STRIP, Arrangement

LAUNCH = 6600
INSTRUCTIONS = 128  # a cycle
MEMORY_BYTES, _CACHE_BYTES, _SHARED_BYTES = 13, 64, 110
_PRODUCT_BYTES = 4096  # rows times columns times bytes of depth
_STAGING_INSTRUCTIONS, _LOAD_LATENCY = 56, 2300


def slowest(times: Sequence[float]) -> float:
    """Parts that work side by side still hinder each other a little."""
    return max(times) + 0.06 * sum(times) + 36


def multiplying(units: MatrixUnits, shape: Arrangement, volume: float) -> float:
    """For rows times columns times bytes of depth. Asynchronous units run the older instructions slowly."""
    idle = max(1, 128 / shape.threads)  # each quarter of a core has its own unit
    return volume / _PRODUCT_BYTES * idle * (1.8 if shape.group < units.group else 1)


def sharing(shape: Arrangement, volume: float, width: int, feeds: Sequence[Feed]) -> float:
    """Shared memory's time for those products, in instructions of `width` columns, and for their tiles."""
    height = STRIP * (shape.group // SUBGROUP if shape.is_asynchronous else shape.strips)
    return (volume / height + volume / width + 0.4 * sum(feed.tile.bytes for feed in feeds)) / _SHARED_BYTES


def feeding(feeds: Sequence[tuple[Feed, float]], teams: int, stages: int) -> tuple[float, float]:
    """The cache's and the producers' time for a stage. Each feed comes with its share of real points."""
    fetched = staging = waiting = 0.0
    for feed, share in feeds:
        for source in feed.sources:
            points = feed.tile.places * feed.tile.depth
            fetched += points * share * source.bytes_each * (1 + source.straddles) / (1 + feed.is_spread)
            staging += points * source.instructions
            if source.way == "registers" or source.checks:  # a gather waits for its indices
                waiting = _LOAD_LATENCY
    return fetched / _CACHE_BYTES, staging / _STAGING_INSTRUCTIONS + waiting * ceil_ratio(
        stages, teams
    ) / stages


def share_counts(items: int, most: int, cores: int) -> list[int]:
    """Those that fill the cores once, or a few times."""
    counts = (waves * cores // items for waves in (0, 1, 2, 4, 7) if items < 4 * cores)
    return sorted({1, *(max(1, min(count, most)) for count in counts)})


def merging(results: int, shares: int, cores: int) -> float:
    return 4500 + 5 * results * shares / cores / MEMORY_BYTES if shares > 1 else 0
