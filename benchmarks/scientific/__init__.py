"""Scientific programs in float64, each written once for graphad and JAX.

PROGRAMS["kalman"]() has `model()` and `data`, to look at one program by itself.
"""

from benchmarks.scientific import assorted, gradbench

GRADBENCH = {program.name: program for program in gradbench.PROGRAMS}
PROGRAMS = GRADBENCH | {program.name: program for program in assorted.PROGRAMS}
