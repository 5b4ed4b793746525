"""`tune`: search combinations of all transforms on the whole program."""
