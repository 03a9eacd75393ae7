"""Reading a problem into loss rows and the rest, and the backends that solve it."""
