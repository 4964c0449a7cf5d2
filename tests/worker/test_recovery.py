import pytest

from potatoq import Celery
from potatoq.brokers.ports.queues import Holder, Settlement
from potatoq.monitor.meter import Meter
from potatoq.worker.board import Board
from potatoq.worker.inquest import Inquest
from potatoq.worker.journal import Journal
from potatoq.worker.options import Options
from potatoq.worker.recovery import Recovery
from potatoq.worker.site import Site


@pytest.fixture
def site(sqlite_url, tmp_path):
    with Celery(broker=sqlite_url, backend=sqlite_url, set_as_current=False) as app:
        site = Site(app, Options(), tmp_path / "state", Board(1), Meter())
        yield site
        site.meter.close()


def test_what_a_dead_childs_last_fetch_takes_late_goes_back(site):
    broker, recovery = site.app.broker, Recovery(site)
    queues = site.app.publisher.queues.consumed()
    consumer = broker.queues.consumer(Holder("dead", site.worker_id), queues, site.lease)
    site.app.send_task("add", [1, 2])
    Journal(site.folder, "dead").close(keep=True)

    recovery.sweep({"dead"}, trust_leases=False)
    assert consumer.exchange(Settlement(), 1)
    recovery.look_again(float("inf"))

    assert broker.queues.depth("celery").ready == 1
    consumer.close()


def test_a_holder_that_wakes_as_it_is_found_silent_keeps_its_new_batch(site, monkeypatch):
    broker, queues = site.app.broker, site.app.publisher.queues.consumed()
    consumer = broker.queues.consumer(Holder("sleeper", "its worker"), queues, site.lease)
    site.app.send_task("celery.accumulate")
    consumer.exchange(Settlement(), 1)
    broker.registry.leave("its worker")
    read = broker.holdings.of

    def wake_and_read(holder_id):
        site.app.send_task("celery.accumulate")
        consumer.exchange(Settlement(), 1)
        monkeypatch.undo()
        return read(holder_id)

    monkeypatch.setattr(broker.holdings, "of", wake_and_read)
    Recovery(site).sweep(set(), trust_leases=True)

    assert len(broker.holdings.of("sleeper").deliveries) == 2
    consumer.close()


def test_a_lost_task_that_no_worker_knows_fails_the_rest_of_its_chain(site):
    app, queues = site.app, site.app.publisher.queues.consumed()
    consumer = app.broker.queues.consumer(Holder("dead", "its worker"), queues, site.lease)
    last = (app.signature("unknown") | app.signature("next")).delay()
    [delivery] = consumer.exchange(Settlement(), 1)

    assert "no other worker knows" in Inquest(site).fate_of_started(delivery, None).reason
    assert (last.parent.state, last.state) == ("FAILURE", "FAILURE")
    consumer.close()
