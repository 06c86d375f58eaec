"""The words that every other layer shares. Nothing here acts."""
