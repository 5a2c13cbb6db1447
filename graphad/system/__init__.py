"""The machine and the interpreter: cores, memory, garbage collection and attributes."""
