"""What graphad notes in the files that it writes, and reads back."""

# The key of a JSON list of the parameters that do not train.
FIXED_KEY = "graphad.fixed"
# The key of the spec's `data` section as JSON: the order of the columns, the classes and so on.
DATA_KEY = "graphad.data"
# The doc string of an Identity node through which no gradient passes.
CUT_NOTE = "graphad.stop_gradient"
