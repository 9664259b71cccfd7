"""What the core decides about runs. Nothing here touches a broker, a clock, a file or a process."""
