"""The prefork pool: a supervisor, children that each fetch their own tasks, and one service process."""
