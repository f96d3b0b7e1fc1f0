"""One tenant's latency while another floods, stalls or hoards."""
