"""Cost files: the platform, data, review and engineering lines, and the rates that price them."""
