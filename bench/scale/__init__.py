"""How time and memory grow with rows, tasks, columns and threads."""
