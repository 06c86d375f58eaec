"""`toolspan eval`: conversation files against a real model."""
