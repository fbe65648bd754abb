"""What runs executables for their time alone: the tuner, a device's peaks, and the profiler."""
