"""What users and administrators ask the scheduler to change."""
