"""From the plan to workflows, Dockerfiles and shard scripts."""
