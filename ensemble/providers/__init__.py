"""A provider turns one view of a sample into one opinion."""
