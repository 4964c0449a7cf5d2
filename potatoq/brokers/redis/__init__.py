"""Redis or Valkey as the broker. Queues are Celery's lists, and all else is under `potatoq:`."""

from __future__ import annotations

from potatoq.brokers.ports import BrokerConfig
from potatoq.brokers.redis.bus import RedisBus
from potatoq.brokers.redis.dead_letters import RedisDeadLetters
from potatoq.brokers.redis.exchanges import Exchanges
from potatoq.brokers.redis.fleet import RedisLimits, RedisRegistry, RedisRevocations
from potatoq.brokers.redis.queues import RedisHoldings, RedisQueues
from potatoq.brokers.redis.schedules import RedisScheduleStore
from potatoq.brokers.redis.server import Server


class RedisBroker:
    def __init__(self, config: BrokerConfig) -> None:
        server = self._server = Server(config)
        exchanges = self._exchanges = Exchanges(server)
        self.url = server.redis.url
        self.queues = RedisQueues(server, exchanges)
        self.holdings = RedisHoldings(server, exchanges)
        self.dead_letters = RedisDeadLetters(server, exchanges)
        self.registry = RedisRegistry(server)
        self.revocations = RedisRevocations(server)
        self.limits = RedisLimits(server)
        self.bus = RedisBus(server, exchanges)

    def schedules(self, namespace: str) -> RedisScheduleStore:
        return RedisScheduleStore(self._server, self._exchanges, namespace)

    def now(self) -> float:
        seconds, microseconds = self._server.redis.call("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def close(self) -> None:
        self._server.redis.close()
