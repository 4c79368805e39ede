"""Reading what other tools have sampled."""
