"""From whatever a user passes to frames: files, folders, addresses, arrays and Pillow images."""
