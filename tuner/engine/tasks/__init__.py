"""Tasks, which each search one cutout, and the sets of them that a program is divided into."""
