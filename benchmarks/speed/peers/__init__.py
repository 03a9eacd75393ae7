"""One adapter for each peer. Each imports its library when it is called, so that a missing one is reported."""
