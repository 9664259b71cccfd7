"""Running jobs in containers, through Apptainer or through an engine: Podman or Docker."""
