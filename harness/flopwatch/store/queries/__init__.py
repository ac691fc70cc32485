"""Read queries. Each takes a connection, and returns documents of `flopwatch.schemas`."""
