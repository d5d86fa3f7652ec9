"""Kernels: device-free algorithms, their schedules, and the renderers that turn both into source."""
