"""Services: where they run, who backs them, and when they move."""
