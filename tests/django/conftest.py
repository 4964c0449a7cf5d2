from tests.support.django_site import make_site  # noqa: F401
