"""Both papers' tables from the public data, by their recipes and by ours."""
