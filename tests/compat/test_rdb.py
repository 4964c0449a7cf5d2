import re
import socket

from tests.support.servers import free_port


def test_a_task_can_be_inspected_and_then_carries_on(make_project, sqlite_url):
    source = """
    from potatoq.contrib import rdb

    @app.task(name="t")
    def t(x):
        rdb.set_trace()
        return x
    """
    project = make_project(sqlite_url, source)
    result = project.module.t.delay(21)
    worker = project.worker(env={"CELERY_RDB_PORT": str(free_port())}).wait_for_log("telnet")
    host, port = re.search(r"telnet (\S+) (\d+)", worker.log()).groups()
    assert host == "127.0.0.1"
    with socket.create_connection((host, int(port)), timeout=60) as client:
        client.sendall(b"p x * 2\r\ncontinue\r\n")
        assert "(Pdb) 42" in client.makefile().read()
    assert result.get(timeout=60) == 21
