"""Results as pictures, files and a window."""
