import kombu
import pytest

from tests.support.brokers import Bench


@pytest.fixture
def bench(amqp_url):
    with Bench(amqp_url, connect_timeout=20) as bench:
        yield bench


@pytest.fixture
def broker(bench):
    return bench.broker


@pytest.fixture
def outsider(amqp_url):
    """A channel of kombu's, as Celery or an operator would have."""
    with kombu.Connection(amqp_url, transport_options={"confirm_publish": True}) as connection:
        yield connection.default_channel
