"""Real processes on a real Redis under random faults, judged from what the tasks wrote."""
