"""From a program to steps over buffers: fusion, layout and memory, for any compiled back end."""
