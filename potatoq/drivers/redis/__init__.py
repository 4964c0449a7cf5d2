"""Talking to Redis or Valkey. redis-py opens each connection, and hiredis writes and reads the commands."""

from potatoq.drivers.redis.client import Redis, Script
from potatoq.drivers.redis.link import Argument, Command, Link, wait_readable

__all__ = ["Argument", "Command", "Link", "Redis", "Script", "wait_readable"]
