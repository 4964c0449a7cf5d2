import pytest

from potatoq import Celery
from potatoq.brokers.ports.queues import Holder, Settlement
from potatoq.monitor.meter import Meter
from potatoq.worker.board import Board
from potatoq.worker.journal import Journal
from potatoq.worker.options import Options
from potatoq.worker.recovery import Recovery
from potatoq.worker.site import Site


@pytest.fixture
def site(sqlite_url, tmp_path):
    with Celery(broker=sqlite_url, set_as_current=False) as app:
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
