"""One job on several processes, which an MPI launcher has started."""
