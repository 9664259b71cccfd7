"""What is said: requests, answers, rows and orders, and the connection that carries them."""
