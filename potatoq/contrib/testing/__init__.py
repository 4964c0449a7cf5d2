"""Apps, workers and messages for a project's tests."""
