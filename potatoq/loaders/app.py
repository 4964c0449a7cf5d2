from potatoq.loaders.base import BaseLoader


class AppLoader(BaseLoader):
    """The loader of an app that names no other."""
