"""Python functions as programs: what they mean, and an SDFG that means the same."""
