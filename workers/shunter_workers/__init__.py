"""The worker: a supervisor, and the executors that run user code. Not a public interface."""
