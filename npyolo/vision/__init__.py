"""Everything around the network: pictures in, results and drawings out."""
