"""Routines as text: C tables and headers, a CMake project, and shaders with their launches."""
