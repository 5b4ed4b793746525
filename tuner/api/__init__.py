"""The calls that users make: `tune`, `transfer`, `apply_report` and `to_sdfg`."""
