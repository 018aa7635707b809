"""Runs test suites that others wrote natively and in sandboxes, and compares."""
