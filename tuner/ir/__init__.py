"""The loop tree: a program as loops and statements, lifted from an SDFG and lowered to one."""
