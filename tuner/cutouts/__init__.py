"""Find regions, cut them out, fingerprint them and record their inputs."""
