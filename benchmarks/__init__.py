"""Speed targets and their measurement. Run a module from the checkout: `python -m benchmarks.ledger`."""
