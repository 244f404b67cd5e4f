"""The queues, and the order in which they are served."""
