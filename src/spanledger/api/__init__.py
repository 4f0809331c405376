"""The JSON API: its operations, and the client through which every command calls them."""
