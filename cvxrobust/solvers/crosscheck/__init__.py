"""The "proximal" and "slsqp" backends, which share no iteration with the "newton" one."""
