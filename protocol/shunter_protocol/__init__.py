"""What Shunter's processes say to each other. Not a public interface."""
