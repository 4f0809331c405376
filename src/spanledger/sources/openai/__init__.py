"""Sessions of the OpenAI Agents API. Only `client` imports the `openai` package, and only once it is used."""
