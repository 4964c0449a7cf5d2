import pytest

from tests.brokers.contract.traits import LACKS
from tests.support.brokers import Bench


@pytest.fixture(params=list(LACKS))
def kind(request):
    return request.param


@pytest.fixture
def url(kind, request):
    return request.getfixturevalue("postgres_schema_url" if kind == "postgres" else f"{kind}_url")


@pytest.fixture
def bench(url):
    with Bench(url) as bench:
        yield bench


@pytest.fixture
def broker(bench):
    return bench.broker
