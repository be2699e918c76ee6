"""From outcomes to text for people."""
