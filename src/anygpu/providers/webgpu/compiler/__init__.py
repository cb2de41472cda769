"""From a graph of primitives to a Plan. It needs a description of a device, never a device."""
