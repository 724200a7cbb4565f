"""The arithmetic of revising, which the server and training share."""
