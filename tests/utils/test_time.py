import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import celery.utils.time
import pytest

import potatoq.utils.time
from potatoq.utils.time import LocalTimezone, get_exponential_backoff_interval, timezone

OSLO = ZoneInfo("Europe/Oslo")
AWARE = datetime(2025, 3, 5, 10, 20, 30, 123, tzinfo=UTC)
NAIVE = AWARE.replace(tzinfo=None)
BEFORE_CHANGE, AFTER_CHANGE = datetime(2025, 3, 29, 12, tzinfo=OSLO), datetime(2025, 3, 30, 11, tzinfo=OSLO)
SKIPPED, REPEATED = datetime(2025, 3, 30, 2, 30), datetime(2025, 10, 26, 2, 30)
DELTAS = [timedelta(seconds=seconds) for seconds in (0.5, 10, 60, 3600, 86_400, 200_000)]

CALLS = {
    "rate": [("10/m",), ("10",), (5,), (None,), ("0",), ("1.5/h",), ("1/",), ("1/d",), ("x",)],
    "weekday": [("Monday",), ("sun",), ("x",)],
    "yearmonth": [("March",), ("x",)],
    "humanize_seconds": [
        (0,),
        (0.5,),
        (1,),
        (-5,),
        (90, "in "),
        (172_800, "a", "-"),
        (0.5, "", "", "", True),
    ],
    "maybe_iso8601": [("",), (None,), (AWARE,), ("2025-01-01",), ("2025-01-01T10:00:00.5+02:00",), ("x",)],
    "maybe_timedelta": [(3,), (0.5,), ("3",), (None,), (timedelta(1),)],
    "delta_resolution": [(AWARE, delta) for delta in DELTAS],
    "remaining": [
        (start, delta, now, relative)
        for start, now in ((AWARE, AWARE), (NAIVE, NAIVE), (BEFORE_CHANGE, AFTER_CHANGE))
        for delta in DELTAS
        for relative in (False, True)
    ],
    "is_naive": [(AWARE,), (NAIVE,)],
    "add_seconds_to_datetime": [(BEFORE_CHANGE, 86_400), (NAIVE, 1.5)],
    "subtract_datetimes": [(AFTER_CHANGE, BEFORE_CHANGE), (NAIVE, SKIPPED)],
    "make_aware": [(NAIVE, OSLO), (AWARE, OSLO), (SKIPPED, OSLO), (REPEATED, OSLO)],
    "localize": [
        (NAIVE, OSLO),
        (AWARE, OSLO),
        (AWARE.astimezone(ZoneInfo("UTC")), OSLO),
        (AFTER_CHANGE, UTC),
    ],
    "to_utc": [(NAIVE,)],
    "maybe_make_aware": [
        (NAIVE,),
        (NAIVE, OSLO),
        (NAIVE, OSLO, False),
        (AWARE, OSLO),
        (NAIVE, "Europe/Oslo"),
    ],
    "utcoffset": [()],
    "adjust_timestamp": [(10_000, 1, lambda: 3)],
    "get_exponential_backoff_interval": [(2, 0, 20), (2, 3, 20), (2, 9, 20), (-1, 1, 20), (0.5, 0, 20)],
}


def outcome(function, args):
    try:
        result = function(*args)
    except (KeyError, ValueError) as error:
        return type(error)
    return result.isoformat() if isinstance(result, datetime) else result


@pytest.mark.parametrize("name", CALLS)
def test_functions_answer_as_celerys_do(name):
    ours, theirs = getattr(potatoq.utils.time, name), getattr(celery.utils.time, name)
    for args in CALLS[name]:
        assert outcome(ours, args) == outcome(theirs, args), args


def test_every_public_name_is_there():
    assert set(potatoq.utils.time.__all__) >= set(celery.utils.time.__all__)


@pytest.mark.parametrize(
    "fields", [{"hour": 1}, {"weekday": 2}, {"weekday": 0, "weeks": 1}, {"year": 2026, "month": 2, "day": 31}]
)
def test_ffwd_jumps_as_celerys_does(fields):
    ours, theirs = potatoq.utils.time.ffwd(**fields), celery.utils.time.ffwd(**fields)
    assert (AWARE + ours, repr(ours)) == (AWARE + theirs, repr(theirs))


def test_timezone_converts_between_zones():
    assert timezone.to_local(NAIVE, "Europe/Oslo").hour == 11
    assert timezone.to_local(NAIVE, OSLO, OSLO).hour == 10
    assert timezone.to_local_fallback(NAIVE).tzinfo is timezone.tz_or_local()


def test_jittered_backoff_stays_in_range_for_any_factor():
    assert {get_exponential_backoff_interval(1, 1, 600, True) for _ in range(200)} == {0, 1, 2}
    assert 0 <= get_exponential_backoff_interval(0.25, 1, 600, True) <= 0.5
    assert get_exponential_backoff_interval(1.5, 5000, 600) == 600


@pytest.fixture
def set_system_zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


def test_the_local_zone_has_its_name_where_the_system_gives_one(set_system_zone):
    set_system_zone("Europe/Oslo")
    assert type(timezone)().local == OSLO


def test_a_nameless_local_zone_follows_the_systems_clock_changes(set_system_zone):
    set_system_zone("CET-1CEST,M3.5.0,M10.5.0/3")
    local = type(timezone)().local
    assert isinstance(local, LocalTimezone)
    passes = [datetime(2025, 10, 26, hour, 30, tzinfo=UTC).astimezone(local) for hour in (0, 1)]
    assert [each.isoformat() for each in passes] == ["2025-10-26T02:30:00+02:00", "2025-10-26T02:30:00+01:00"]
    assert [(each.dst(), each.tzname()) for each in passes] == [
        (timedelta(hours=1), "CEST"),
        (timedelta(0), "CET"),
    ]
