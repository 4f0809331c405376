"""What comes into the books from elsewhere than spans: cost files, providers' bills and hosted agents."""
