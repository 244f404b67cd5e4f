"""The scheduler: it decides where tasks run. Not a public interface."""
