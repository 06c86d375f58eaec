"""What backends that listen on a port share."""
