"""A scheduler's Prometheus metrics and health, worked out on the thread that asks for them."""
