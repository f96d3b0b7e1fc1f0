"""`memlane bench gateway`: large calls through Envoy."""
