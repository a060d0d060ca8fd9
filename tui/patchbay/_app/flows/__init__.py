"""What an action does from start to end: it asks, calls an operation, and reports."""
