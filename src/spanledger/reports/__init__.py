"""Questions about the books. They return plain values, which the API, the CLI and the pages all show."""
