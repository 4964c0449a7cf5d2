import shutil
import subprocess

import pytest
import redis

from tests.support.servers import free_port, missing_server
from tests.support.waiting import wait_until


class RedisServer:
    """A server of the test's own. With `durable`, it keeps what it confirmed through a kill."""

    def __init__(self, folder, *options, durable=False):
        if not shutil.which("redis-server"):
            missing_server("redis-server")
        folder.mkdir(exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, retry=None)
        self.command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.command += ["--dir", str(folder), "--appendonly", "yes" if durable else "no", *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        wait_until(self._answers)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis", durable=True)
    yield server
    server.kill()


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url
