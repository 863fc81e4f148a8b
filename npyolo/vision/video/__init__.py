"""Video files, cameras and streams, in and out. All of it needs PyAV."""
