"""Exchanges and kombu's connections, on the brokers that have neither of their own."""

import pytest
from kombu import Exchange, Queue, binding

from potatoq import Celery
from potatoq.exceptions import ImproperlyConfigured, QueueNotFound
from tests.support.apps import take_requests

TOPICS = Exchange("topics", "topic")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def app(request):
    with Celery(broker=request.getfixturevalue(f"{request.param}_url"), set_as_current=False) as app:
        yield app


def test_an_exchange_passes_a_message_to_each_queue_bound_to_it(app):
    app.conf.task_queues = [
        Queue("feeds", TOPICS, "feed.#"),
        Queue("web", TOPICS, "*.web"),
        Queue("media", [binding(Exchange("media"), "video"), binding(TOPICS, "feed.video")]),
    ]
    for exchange, key in [
        ("topics", "feed.web"),
        ("topics", "feed"),
        ("topics", "feed.video"),
        ("media", "video"),
    ]:
        app.send_task(key, exchange=exchange, routing_key=key)
    assert {name: [each.task for each in take_requests(app, name)] for name in ("feeds", "web", "media")} == {
        "feeds": ["feed.web", "feed", "feed.video"],
        "web": ["feed.web"],
        "media": ["feed.video", "video"],
    }


def test_a_message_that_no_queue_would_get_is_refused(app):
    app.conf.task_queues = [Queue("feeds", TOPICS, "feed.#")]
    with pytest.raises(QueueNotFound, match="'topics' by 'mail'"):
        app.send_task("any", exchange="topics", routing_key="mail")


def test_kombu_counts_reads_and_writes_the_real_queue(app):
    app.send_task("first")
    app.send_task("later", countdown=60)
    with app.connection_for_read() as connection:
        connection.ensure_connection(max_retries=1)
        assert connection.default_channel.queue_declare("celery", passive=True).message_count == 2
        queue = connection.SimpleQueue("celery")
        queue.get(timeout=30).requeue()
        queue.put([[1], {}, {}], headers={"task": "by hand", "id": "i"})
    assert sorted(request.task for request in take_requests(app)) == ["by hand", "first", "later"]


def test_a_kombu_connection_shows_no_password():
    app = Celery(broker="postgresql://user:s3cret@localhost/db", set_as_current=False)
    connection = app.connection()
    assert "s3cret" not in f"{connection!r} {connection.as_uri()} {connection.info()}"


def test_a_connection_made_from_parts_chooses_that_broker():
    app = Celery(broker="amqp://localhost", set_as_current=False)
    for connection in app.connection(virtual_host="other"), app.connection("localhost", None, None, "other"):
        assert app.broker_of(connection).url.endswith("/other")
    assert app.broker_of(app.connection()) is app.write_broker


def test_a_connections_transport_options_reach_its_broker(sqlite_url):
    app = Celery(broker=sqlite_url, set_as_current=False)
    assert app.broker_of(app.connection()) is app.write_broker
    with pytest.raises(ImproperlyConfigured, match="synchronus"):
        app.connection(transport_options={"synchronus": "full"})
