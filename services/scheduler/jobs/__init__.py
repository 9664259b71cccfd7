"""What becomes of queued jobs: by command, by their policy, or by what they wait for."""
