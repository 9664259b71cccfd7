"""Access: it does all that needs users' files, and checks what joined machines send."""
