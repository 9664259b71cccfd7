"""Access: it lands outputs in users' folders and writes their user logs."""
