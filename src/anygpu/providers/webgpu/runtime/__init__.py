"""Replays plans on a device. Only this package imports a WebGPU binding."""
