"""`toolspan simulate`: conversation files, played with a scripted model on each backend."""
