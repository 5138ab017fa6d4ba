"""The digest: a bounded description of a sample, and all of it that an LLM ever sees."""
