"""`toolspan check`: what can be known about an app without holding a conversation."""
