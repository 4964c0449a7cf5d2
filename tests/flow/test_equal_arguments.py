"""`Unique()` merges calls only if their arguments are equal, and a serializer changes no key."""

import enum
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from potatoq.core.flow import keys
from potatoq.core.support.functions import signature_of
from potatoq.core.wire.serializers import round_trip

SIGNATURE = signature_of(lambda value: None)


class Colour(enum.Enum):
    RED = 1


class Size(enum.Enum):
    SMALL = 1


class Level(enum.IntEnum):
    HIGH = 9


class Mode(str, enum.Enum):  # noqa: UP042
    FAST = "fast"


class Count(int):
    pass


IN_JSON = [
    *(
        None,
        "None",
        "null",
        1,
        1.0,
        True,
        "1",
        "",
        {},
        [],
        "[]",
        "{}",
        [[]],
        [{}],
        b"a",
        "b'a'",
        "a",
        b"\xff",
    ),
    *({"a": 1}, [["a", "1"]], [("a", 1)], {"a": "1"}, {"a": {}}, {"a": []}, ["a, b"], ["a", "b"]),
    *({True: 1}, {"True": 1}, {None: 1}, {"None": 1}, {1.5: 1}, {Level.HIGH: 1}, {Mode.FAST: 1}),
    *(date(2020, 1, 1), "2020-01-01", datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC), time(1)),
    *(Decimal("2.5"), "2.5", 2.5, uuid.UUID(int=1), Level.HIGH, Mode.FAST, Count(7), [Count(7)], "7"),
]
ONLY_PICKLED = [set(), {1}, {"1"}, [1], ["1"], Colour.RED, Size.SMALL, {(1,): 1}, {"[1]": 1}]


def test_unequal_arguments_have_different_keys():
    key_of, seen = keys.of_all_arguments(SIGNATURE), {}
    for value in IN_JSON + ONLY_PICKLED:
        assert seen.setdefault(key_of([value], {}), value) is value


@pytest.mark.parametrize("key_of", [keys.of_all_arguments(SIGNATURE), keys.reader("value", SIGNATURE)])
@pytest.mark.parametrize(("serializer", "values"), [("json", IN_JSON), ("pickle", IN_JSON + ONLY_PICKLED)])
def test_a_key_outlasts_serialization(key_of, serializer, values):
    for value in values:
        assert key_of([value], {}) == key_of(round_trip([value], serializer), {}), value
