"""Racing, statistics and budgets. Nothing here knows of SDFGs."""
