"""What one component emits: one distribution a file."""
