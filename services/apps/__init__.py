"""The apps service: it keeps the wanted number of each app's instances running."""
