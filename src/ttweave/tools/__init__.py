"""Tools for looking into a compiled model: `verify` and `inspect`."""
