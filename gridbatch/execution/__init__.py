"""What runs inside an executor."""
