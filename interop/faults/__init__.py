"""Real brokers and stock clients under faults, and a checker of what they did. See README.md."""
