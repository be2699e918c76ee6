"""From a Case to an Outcome. Knows neither pytest nor snapshots."""
