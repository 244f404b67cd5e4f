"""Apps that the tests' workers import."""
