"""`shunter demo`."""
