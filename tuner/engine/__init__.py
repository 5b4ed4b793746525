"""Running a search: inputs, tasks, leaderboards, selection, and building the report."""
