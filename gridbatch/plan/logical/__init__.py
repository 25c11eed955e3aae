"""What a job computes: frozen nodes that know their schemas and check themselves when built."""
