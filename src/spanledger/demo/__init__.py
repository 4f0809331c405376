"""A made-up company's month of agent traffic, for `spanledger demo`."""
