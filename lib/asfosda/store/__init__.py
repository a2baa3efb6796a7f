"""Settings, the workspace folder and its SQLite database."""
