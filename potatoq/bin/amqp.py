from potatoq.cli.amqp import amqp

__all__ = ["amqp"]
