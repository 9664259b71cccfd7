"""The Python API. `pool.py` has `Client`, which extends `steering`, `sharing` and `views` in that order.

Most other modules are loaded only by the method that needs them, so that commands start quickly.
"""
