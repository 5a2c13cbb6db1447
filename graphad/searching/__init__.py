"""Evolution of a graph, in which children inherit what their parents have learnt."""
