"""Files: logs, maps, plants and saved results."""
