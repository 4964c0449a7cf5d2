import pytest

from tests.support.brokers import Bench


@pytest.fixture
def bench(postgres_schema_url):
    with Bench(postgres_schema_url) as bench:
        yield bench
