"""Shows the results of `memlane bench run`, and compares two of them."""
