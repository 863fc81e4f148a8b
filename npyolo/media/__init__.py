"""Pictures and video, in and out. `sources` turns whatever a user passes into frames."""
