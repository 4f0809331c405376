"""An agent's invocations: their measures, their spread over time, and the changes of prompt, version and model."""
