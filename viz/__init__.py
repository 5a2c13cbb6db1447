"""Pictures and summaries of graphs."""
