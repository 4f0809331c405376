"""One module for each group of operations. The server imports them all at start, so slow imports go in functions."""
