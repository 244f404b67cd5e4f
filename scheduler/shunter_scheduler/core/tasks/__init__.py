"""What happens to a task before it joins a queue, and after an attempt."""
