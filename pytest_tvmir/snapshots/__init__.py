"""Where snapshots lie, and what their bytes mean."""
