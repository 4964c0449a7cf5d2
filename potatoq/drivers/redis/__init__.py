"""Talking to Redis or Valkey. hiredis writes and reads the commands, and redis-py adds TLS and Sentinel."""

from potatoq.drivers.redis.client import Redis
from potatoq.drivers.redis.link import Argument, Command, Link, Script

__all__ = ["Argument", "Command", "Link", "Redis", "Script"]
