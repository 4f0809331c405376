"""The monthly statement: five lines, split among agents or any other groups, and frozen when the month is closed."""
