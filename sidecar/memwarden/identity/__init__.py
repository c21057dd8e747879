"""From tokens and workload ids to a principal."""
