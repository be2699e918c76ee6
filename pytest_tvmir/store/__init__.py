"""Where snapshots lie, and what their bytes mean. The only part that imports syrupy."""
