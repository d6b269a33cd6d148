"""The ways to run each task that is compared, each at its best."""
