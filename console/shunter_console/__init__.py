"""The `shunter` command. Its modules are not a public interface."""
