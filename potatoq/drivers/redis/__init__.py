"""Talking to Redis or Valkey. redis-py opens each connection, and hiredis writes and reads the commands."""

from potatoq.drivers.redis.client import Redis
from potatoq.drivers.redis.link import Argument, Command, Link, Script, wait_readable

__all__ = ["Argument", "Command", "Link", "Redis", "Script", "wait_readable"]
