"""Looking into a model: ready hooks, gradient checks, the doctor and the profiler."""
