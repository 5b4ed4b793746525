"""The stage that lifts a program to a loop tree, and chooses the steps to run on it."""
