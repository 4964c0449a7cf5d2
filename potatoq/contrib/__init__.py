"""Optional parts: Django, testing and others."""
