"""Reading and writing files: text, arrays, figures, and what a file may refer to."""
