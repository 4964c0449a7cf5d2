from potatoq.utils.dispatch.signal import Signal

__all__ = ["Signal"]
