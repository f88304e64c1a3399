"""What the front ends share. None of this is public.

Their callers are unlike a worker: they come and go between calls, forget what they were doing, and
pay for each byte that they read.
"""
