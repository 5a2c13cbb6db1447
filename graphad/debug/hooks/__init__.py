"""The hooks that `graphad.hooks` offers."""
