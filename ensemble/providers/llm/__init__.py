"""Second opinions from LLMs. A vendor's SDK is imported only when that vendor is switched on and needed."""
