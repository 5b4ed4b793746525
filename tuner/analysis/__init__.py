"""Questions about a loop tree, each with one answer. None of them changes the tree."""
