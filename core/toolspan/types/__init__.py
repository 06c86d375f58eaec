"""The types, errors and option checks that every layer uses."""
